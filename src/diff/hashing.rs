//! Finds a way for two servers to give the same hash for the same values.

use super::side::Both;
use crate::Error;
use crate::server::Server;

/// The hashes in this query depend on the byte order, and might one day on the version.
const PROBE: &str = "
    SELECT current_setting('server_encoding'), current_setting('TimeZone'),
        concat_ws(' ', hashtextextended('the quick brown fox', 1), hashint8extended(1, 1),
            uuid_hash_extended('00010203-0405-0607-0809-0a0b0c0d0e0f', 1),
            hash_array_extended(ARRAY[date_send('2020-01-01')], 1))";

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Hashing {
    /// These are PostgreSQL's own hash functions, which take text in the server's encoding.
    #[default]
    Native,
    /// This is SHA-256 of the text in UTF-8. It is the same everywhere, and much slower.
    Portable,
}

impl Hashing {
    /// Returns SQL for a `bigint` hash of `values`, a list of expressions. A row's text tells NULL
    /// from an empty string, and needs no equality operator.
    pub fn of(self, values: &str) -> String {
        match self {
            Hashing::Native => format!("hashtextextended(ROW({values})::text, 0)"),
            Hashing::Portable => format!(
                "('x' || left(encode(sha256(textsend(ROW({values})::text)), 'hex'), 16))\
                 ::bit(64)::bigint"
            ),
        }
    }
}

#[derive(Debug, Clone, Default)]
pub struct HashSettings {
    pub hashing: Hashing,
    /// Whether the same text is stored as other bytes.
    pub encodings_differ: bool,

    /// Replication converts between times with and without a zone in these.
    pub time_zones: Both<String>,
}

struct Probed {
    encoding: String,
    time_zone: String,
    hashes: String,
}

impl HashSettings {
    pub async fn find(servers: Both<&Server>) -> Result<HashSettings, Error> {
        let (publisher, subscriber) =
            tokio::try_join!(probe(servers.publisher), probe(servers.subscriber))?;
        let encodings = [publisher.encoding.as_str(), &subscriber.encoding];
        // Nothing is converted on its way to or from SQL_ASCII.
        let encodings_differ = encodings[0] != encodings[1] && !encodings.contains(&"SQL_ASCII");
        let mut hashing = Hashing::Native;
        if encodings_differ || publisher.hashes != subscriber.hashes {
            hashing = Hashing::Portable;
        }
        Ok(HashSettings {
            hashing,
            encodings_differ,

            time_zones: Both {
                publisher: publisher.time_zone,
                subscriber: subscriber.time_zone,
            },
        })
    }
}

async fn probe(server: &Server) -> Result<Probed, Error> {
    let mut connection = server.connect(&[]).await?;
    let row = connection.query_one(PROBE).await?;
    connection.close();
    Ok(Probed {
        encoding: row.get(0)?,
        time_zone: row.get(1)?,
        hashes: row.get(2)?,
    })
}
