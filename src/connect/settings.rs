//! Resolves a connection string with the service file, the environment and libpq's defaults.

use std::fmt;

use super::auth_policy::AuthPolicy;
use super::connection::Connection;
use super::dial_options::{DialOptions, TargetSession};
use super::environment::Environment;
use super::host::Host;
use super::keywords::Keywords;
use super::tls::TlsOptions;
use super::{conninfo, passfile, service};
use crate::Error;

/// We cannot honour these keywords, and ignoring them would weaken security. Each comes with what
/// to do instead.
const UNSUPPORTED_KEYWORDS: [(&str, &str); 9] = [
    (
        "sslpassword",
        "decrypt the key with `openssl pkey`, into a file that only you can read",
    ),
    ("sslcrl", NO_REVOCATION),
    ("sslcrldir", NO_REVOCATION),
    ("oauth_issuer", USE_PASSWORD),
    ("oauth_client_id", USE_PASSWORD),
    ("oauth_client_secret", USE_PASSWORD),
    ("oauth_scope", USE_PASSWORD),
    ("scram_client_key", USE_PASSWORD),
    ("scram_server_key", USE_PASSWORD),
];
const NO_REVOCATION: &str = "remove it to connect without checking for revoked certificates";
const USE_PASSWORD: &str = "log in with a password or a client certificate";

/// [`Settings::libpq_pairs`] does not copy these keywords. It takes the first four from the hosts,
/// the next two are already resolved, and the other libpq sets the last for itself.
const NOT_COPIED_KEYWORDS: [&str; 7] = [
    "host",
    "hostaddr",
    "port",
    "password",
    "passfile",
    "service",
    "replication",
];

/// Says where to connect and how. Neither `Display` nor `Debug` shows a password.
#[derive(Clone)]
pub struct Settings {
    pub(super) keywords: Keywords,
    pub(super) hosts: Vec<Host>,
    pub(super) dial_options: DialOptions,
    pub(super) tls: TlsOptions,
    pub(super) auth_policy: AuthPolicy,
    warnings: Vec<String>,
}

impl Settings {
    /// Reads what psql takes as its first argument: a URL, `keyword=value` pairs, a database's
    /// name, or nothing.
    ///
    /// What the string leaves out comes from the service file, then from the `PG*` variables, then
    /// from libpq's defaults. A password that is still missing comes from the password file.
    ///
    /// ```
    /// # use walsoak::connect::Settings;
    /// let settings = Settings::resolve("postgresql://ada:secret@db.example.com:5433/shop")?;
    /// assert_eq!(settings.to_string(), "ada@db.example.com:5433/shop");
    /// # Ok::<(), walsoak::Error>(())
    /// ```
    pub fn resolve(conninfo: &str) -> Result<Settings, Error> {
        Self::resolve_in(conninfo, &Environment::of_process())
    }

    /// Reads a connection string and ignores the environment, which is meant for the user's servers
    /// and not for those that we start.
    pub(crate) fn exactly(conninfo: &str) -> Result<Settings, Error> {
        Self::resolve_in(conninfo, &Environment::empty())
    }

    fn resolve_in(conninfo: &str, environment: &Environment) -> Result<Settings, Error> {
        let keywords = merge_sources(conninfo, environment)?;
        refuse_unsupported(&keywords)?;
        let mut settings = Settings {
            tls: TlsOptions::new(&keywords, environment)?,
            hosts: Host::list(&keywords)?,
            dial_options: DialOptions::new(&keywords)?,
            auth_policy: AuthPolicy::new(&keywords)?,
            warnings: TlsOptions::warnings(&keywords, environment),
            keywords,
        };
        debug_assert!(!settings.hosts.is_empty());
        if settings.keywords.get("password").is_none() {
            match passfile::load(settings.keywords.get("passfile"), environment) {
                Ok(text) => settings.look_up_passwords(&text),
                Err(warning) => settings.warnings.push(warning),
            }
        }
        Ok(settings)
    }

    /// Gives each host its password from the text of the password file.
    fn look_up_passwords(&mut self, passfile: &str) {
        let dbname = self.keywords.get("dbname").unwrap_or_default();
        let user = self.keywords.get("user").unwrap_or_default();
        for host in &mut self.hosts {
            let wanted = [&host.passfile_name(), &host.port.to_string(), dbname, user];
            host.password = passfile::look_up(passfile, wanted);
        }
    }

    /// Returns a keyword's value, which is empty if it has none.
    pub(super) fn get(&self, keyword: &str) -> &str {
        self.keywords.get(keyword).unwrap_or_default()
    }

    /// Returns these settings with only the host that `connection` reached, so that a run stays on
    /// that host. Settings that ask for the primary keep the other hosts, after that one.
    pub(crate) fn pinned_to(&self, connection: &Connection) -> Settings {
        let mut pinned = self.clone();
        if let Some(reached) = &connection.connected_host {
            let wants_primary = self.dial_options.wants_primary();
            pinned
                .hosts
                .retain(|host| wants_primary && !host.is_same_entry(reached));
            pinned.hosts.insert(0, reached.clone());
        }
        pinned
    }

    /// Returns settings for each host alone, whether that is a primary or not. A host that has been
    /// reached keeps its address, wherever its name moves.
    pub(crate) fn each_host(&self) -> Vec<Settings> {
        let mut all = Vec::new();
        for host in &self.hosts {
            let mut settings = self.clone();
            settings.dial_options.passes = &[TargetSession::Any];
            settings.hosts = vec![host.at_its_address()];
            all.push(settings);
        }
        all
    }

    /// Names the first host, with the address at which it has been reached.
    pub(crate) fn first_host(&self) -> String {
        let host = &self.hosts[0];
        match &host.pinned {
            Some(address) => host.describe(address),
            None => host.to_string(),
        }
    }

    /// Returns these settings for another database of the same server, with the same password.
    pub(crate) fn with_database(&self, name: &str) -> Settings {
        let mut settings = self.clone();
        settings.keywords.set("dbname", name);
        settings
    }

    pub(crate) fn application_name(&self) -> &str {
        self.get("application_name")
    }

    /// Returns the problems that the user should hear of although they do not stop a connection.
    pub(crate) fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Says whether every host is a Unix socket or a loopback address.
    pub(crate) fn is_loopback(&self) -> bool {
        self.hosts.iter().all(Host::is_loopback)
    }

    /// Returns the resolved keywords and values, for a libpq that has neither our environment nor
    /// our service and password files. They include the password.
    pub(crate) fn libpq_pairs(&self) -> Vec<(&str, String)> {
        let mut names = Vec::new();
        let mut hostaddrs = Vec::new();
        let mut ports = Vec::new();
        for host in &self.hosts {
            names.push(host.libpq_name());
            hostaddrs.push(match host.hostaddr {
                Some(address) => address.to_string(),
                None => String::new(),
            });
            ports.push(host.port.to_string());
        }
        let mut pairs = vec![
            ("host", names.join(",")),
            ("hostaddr", hostaddrs.join(",")),
            ("port", ports.join(",")),
        ];
        // A list in which every item is empty says nothing.
        pairs.retain(|(_, list)| list.contains(|c| c != ','));
        if let Some(password) = self.shared_password() {
            pairs.push(("password", password.into()));
        }
        for (keyword, value) in self.keywords.iter() {
            if !NOT_COPIED_KEYWORDS.contains(&keyword) && !value.is_empty() {
                pairs.push((keyword, value.into()));
            }
        }
        pairs
    }

    /// Returns the password if every host has the same one. One host's password must not be
    /// offered to another.
    fn shared_password(&self) -> Option<&str> {
        let password = &self.hosts.first()?.password;
        if self.hosts.iter().all(|host| host.password == *password) {
            password.as_deref()
        } else {
            None
        }
    }
}

/// Collects the keywords from the string, the service file, the environment and the defaults.
/// The first source that has a keyword wins.
fn merge_sources(conninfo: &str, environment: &Environment) -> Result<Keywords, Error> {
    let mut keywords = conninfo::parse(conninfo)?;
    let service = keywords
        .get_even_if_empty("service")
        .or(environment.variable("PGSERVICE"));
    if let Some(service) = service {
        let from_service = service::look_up(service, environment)?;
        for (keyword, value) in from_service.iter() {
            keywords.set_default(keyword, value);
        }
    }
    environment.complete(&mut keywords);
    conninfo::check_values(&keywords)?;
    apply_defaults(&mut keywords, environment)?;
    Ok(keywords)
}

fn apply_defaults(keywords: &mut Keywords, environment: &Environment) -> Result<(), Error> {
    let user = if let Some(user) = keywords.get("user") {
        user.to_owned()
    } else if let Some(account) = &environment.account {
        account.name.clone()
    } else {
        return Err(Error::Settings(
            "this process's account has no name to log in with: set user or PGUSER".into(),
        ));
    };
    keywords.set("user", &user);
    if keywords.get("dbname").is_none() {
        keywords.set("dbname", &user);
    }
    if keywords.get("application_name").is_none() {
        let fallback = keywords.get("fallback_application_name");
        let name = fallback.unwrap_or("walsoak").to_owned();
        keywords.set("application_name", &name);
    }
    if keywords.get("sslrootcert") == Some("system") {
        keywords.set_default("sslmode", "verify-full");
    }
    Ok(())
}

fn refuse_unsupported(keywords: &Keywords) -> Result<(), Error> {
    for (keyword, instead) in UNSUPPORTED_KEYWORDS {
        if keywords.get(keyword).is_some() {
            return Err(unsupported(keyword, instead));
        }
    }
    let requires_gss = keywords.choice(
        "gssencmode",
        &[("prefer", false), ("disable", false), ("require", true)],
    )?;
    if requires_gss {
        return Err(unsupported(
            "gssencmode=require",
            "encrypt with sslmode=verify-full",
        ));
    }
    // We speak protocol 3.0, which every maximum allows, so only the maximum's spelling matters.
    let is_above_3_0 = [("3.0", false), ("3.2", true), ("latest", true)];
    keywords.choice("max_protocol_version", &is_above_3_0)?;
    if keywords.choice("min_protocol_version", &is_above_3_0)? {
        return Err(unsupported("a min_protocol_version above 3.0", "remove it"));
    }
    Ok(())
}

fn unsupported(what: &str, instead: &str) -> Error {
    Error::Settings(format!("walsoak does not support {what}: {instead}"))
}

impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts: Vec<String> = self.hosts.iter().map(Host::to_string).collect();
        write!(
            f,
            "{}@{}/{}",
            self.get("user"),
            hosts.join(","),
            self.get("dbname")
        )
    }
}

impl fmt::Debug for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Settings").field(&self.to_string()).finish()
    }
}

#[cfg(test)]
mod tests {
    use futures::executor::block_on;

    use super::super::environment::{Account, LoadedFile};
    use super::super::host::ServerAddress;
    use super::*;

    fn resolve(conninfo: &str) -> Settings {
        let environment = Environment {
            variables: [("PGSSLMODE".into(), "require".into())].into(),
            account: Some(Account {
                name: "ada".into(),
                home: "/home/ada".into(),
            }),
            read_file: |path| {
                if path.ends_with("missing") {
                    return Ok(None);
                }
                let mode = if path.ends_with("open") { 0o644 } else { 0o600 };
                let bytes = b"one:*:*:*:first\ntwo:*:*:*:second\nlocalhost:*:*:*:local\n".into();
                Ok(Some(LoadedFile {
                    bytes,
                    mode,
                    owner_uid: 1000,
                }))
            },
        };
        Settings::resolve_in(conninfo, &environment).unwrap()
    }

    fn pin(settings: &Settings, host: usize, address: ServerAddress) -> Settings {
        let mut connection = Connection::new(Box::new(tokio::io::empty()));
        connection.connected_host = Some(Host {
            pinned: Some(address),
            ..settings.hosts[host].clone()
        });
        settings.pinned_to(&connection)
    }

    fn addresses(settings: &Settings) -> Vec<String> {
        let host = &settings.hosts[0];
        block_on(host.addresses(settings.dial_options.wants_primary()))
            .unwrap()
            .iter()
            .map(|address| host.describe(address))
            .collect()
    }

    fn pairs(settings: &Settings) -> String {
        settings
            .libpq_pairs()
            .iter()
            .map(|(keyword, value)| format!("{keyword}={value} "))
            .collect()
    }

    #[test]
    fn nothing_means_the_local_socket_and_the_account() {
        let settings = resolve("");
        assert_eq!(settings.to_string(), "ada@[local]:5432/ada");
        assert_eq!(
            addresses(&settings),
            ["/var/run/postgresql/.s.PGSQL.5432", "/tmp/.s.PGSQL.5432"]
        );
        assert_eq!(settings.hosts[0].password.as_deref(), Some("local"));

        let pinned = pin(
            &settings,
            0,
            ServerAddress::Unix {
                directory: "/tmp".into(),
                port: 5432,
            },
        );
        assert_eq!(addresses(&pinned), ["/tmp/.s.PGSQL.5432"]);
        assert!(pairs(&pinned).starts_with("host=/tmp port=5432 "));
    }

    #[test]
    fn pinning_keeps_one_host_and_its_own_password() {
        let settings = resolve("postgres://one:1,two:2/shop");
        assert!(!pairs(&settings).contains("password"));
        assert_eq!(
            pairs(&pin(
                &settings,
                1,
                ServerAddress::Tcp(([192, 0, 2, 2], 2).into())
            )),
            "host=two port=2 password=second application_name=walsoak dbname=shop \
             sslmode=require user=ada "
        );
    }

    #[test]
    fn loopback_means_that_every_host_is_on_this_machine() {
        for local in [
            "",
            "host=/run,localhost,127.0.0.2,::1",
            "host=one hostaddr=127.0.0.1",
        ] {
            assert!(resolve(local).is_loopback(), "{local}");
        }
        for remote in [
            "host=localhost,one",
            "host=localhost hostaddr=192.0.2.1",
            "host=localhost.example",
        ] {
            assert!(!resolve(remote).is_loopback(), "{remote}");
        }
    }

    #[test]
    fn files_that_have_no_effect_are_warned_of() {
        assert!(resolve("host=one").warnings().is_empty());
        let settings = resolve("host=one passfile=/open sslrootcert=/missing");
        assert_eq!(settings.hosts[0].password, None);
        assert_eq!(
            settings.warnings(),
            [
                "sslrootcert has no effect: /missing does not exist",
                "the password file /open is ignored: others have access to it; run chmod 600 on it"
            ]
        );
    }
}
