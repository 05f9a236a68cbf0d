//! Makes and drops the database of a rehearsal.

use postgres_protocol::escape::escape_literal;

use super::exclusive::run_without_queueing;
use super::rehearsal_subscription::cancel_creation;
use crate::connect::{Connection, Settings};
use crate::model::RunId;
use crate::{Error, sqlstate};

/// The column for the locale of ICU has had two names, and PostgreSQL 14 has none.
const LOCALE: &str = "
    SELECT pg_encoding_to_char(encoding), datcollate, datctype, fields ->> 'datlocprovider',
        coalesce(fields ->> 'datlocale', fields ->> 'daticulocale')
    FROM pg_database d, to_jsonb(d) fields WHERE datname = current_database()";

/// A database's encoding and locale, on which the time to build its indexes depends.
pub struct Locale {
    encoding: String,
    collate: String,
    ctype: String,
    provider: Option<char>,
    provider_locale: Option<String>,
}

impl Locale {
    pub async fn read(connection: &mut Connection) -> Result<Locale, Error> {
        let row = connection.query_one(LOCALE).await?;
        Ok(Locale {
            encoding: row.get(0)?,
            collate: row.get(1)?,
            ctype: row.get(2)?,
            provider: row.optional(3)?,
            provider_locale: row.optional(4)?,
        })
    }

    /// Returns the options of CREATE DATABASE that give this locale on version `major`.
    fn options(&self, major: u32) -> String {
        let mut options = format!(
            "ENCODING {} LC_COLLATE {} LC_CTYPE {}",
            escape_literal(&self.encoding),
            escape_literal(&self.collate),
            escape_literal(&self.ctype)
        );
        let locale = escape_literal(self.provider_locale.as_deref().unwrap_or_default());
        match self.provider {
            Some('i') => options += &format!(" LOCALE_PROVIDER icu ICU_LOCALE {locale}"),
            Some('b') => options += &format!(" LOCALE_PROVIDER builtin BUILTIN_LOCALE {locale}"),
            _ if major >= 15 => options += " LOCALE_PROVIDER libc",
            _ => {}
        }
        options
    }
}

/// Makes the run's database, which only its owner may enter. If the server refuses `locale`, the
/// database gets the server's own, and the refusal is returned.
///
/// A database and its comment cannot be made in one transaction. So it takes no connections until it
/// has the comment, and is known by that meanwhile.
pub async fn create_database(
    admin: &mut Connection,
    id: RunId,
    locale: &Locale,
) -> Result<Option<Error>, Error> {
    let create = format!("CREATE DATABASE {id} TEMPLATE template0 ALLOW_CONNECTIONS false");
    let options = locale.options(admin.major_version());
    let mut refusal = None;
    if let Err(error) = admin.query(&format!("{create} {options}")).await {
        if error.is_transient() {
            return Err(error);
        }
        admin.query(&create).await?;
        refusal = Some(error);
    }
    let sql = format!(
        "COMMENT ON DATABASE {id} IS {}; REVOKE ALL ON DATABASE {id} FROM PUBLIC; \
         ALTER DATABASE {id} ALLOW_CONNECTIONS true",
        escape_literal(&id.mark())
    );
    admin.query(&sql).await?;
    Ok(refusal)
}

/// Drops the subscription in the run's database, and leaves its slots. `settings` lead to any
/// database of that server, as `admin` does.
pub async fn drop_subscription_in(
    admin: &mut Connection,
    settings: &Settings,
    id: RunId,
) -> Result<(), Error> {
    cancel_creation(admin, id).await?;
    let sql = format!(
        "SELECT FROM pg_subscription JOIN pg_database d ON d.oid = subdbid \
         WHERE subname = '{id}' AND datname = '{id}'"
    );
    if admin.query(&sql).await?.is_empty() {
        return Ok(());
    }
    let session = [
        ("search_path", "pg_catalog"),
        ("synchronous_commit", "local"),
    ];
    let mut inside = Connection::open(&settings.with_database(&id.to_string()), &session).await?;
    run_without_queueing(&mut inside, &format!("ALTER SUBSCRIPTION {id} DISABLE")).await?;
    // Even without a slot of its own, DROP SUBSCRIPTION goes to the publisher for those of unfinished
    // copies, and can wait there for ever. It skips that if it cannot connect, and libpq refuses
    // port 0 without trying.
    let sql = format!(
        "ALTER SUBSCRIPTION {id} CONNECTION 'port=0 password=none'; \
         ALTER SUBSCRIPTION {id} SET (slot_name = NONE); DROP SUBSCRIPTION {id}"
    );
    run_without_queueing(&mut inside, &sql).await?;
    inside.close();
    Ok(())
}

pub(super) async fn drop_database(
    admin: &mut Connection,
    settings: &Settings,
    id: RunId,
) -> Result<(), Error> {
    drop_subscription_in(admin, settings, id).await?;
    // The psql of a walsoak that was killed may still be loading the schema.
    let drop = format!("DROP DATABASE IF EXISTS {id}");
    match admin.query(&format!("{drop} WITH (FORCE)")).await {
        // FORCE refuses a session that we may not end. Without it, the server waits a while for that.
        Err(error) if error.sqlstate() == Some(sqlstate::INSUFFICIENT_PRIVILEGE) => {
            admin.query(&drop).await?
        }
        result => result?,
    };
    Ok(())
}
