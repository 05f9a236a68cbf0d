//! A user's publisher and subscriber, which walsoak sees through roles without superuser.

use crate::server::Server;
use crate::walsoak::Walsoak;

/// A small shop. `price_feed` has no index, and `events` is partitioned.
pub const SHOP: &str = "
    CREATE TABLE orders (id bigserial PRIMARY KEY, status text NOT NULL DEFAULT 'new');
    CREATE TABLE payments (id bigserial PRIMARY KEY, amount numeric);
    CREATE TABLE price_feed (sku int, price numeric);
    ALTER TABLE price_feed REPLICA IDENTITY FULL;
    CREATE TABLE events (id bigserial, kind int DEFAULT 0, PRIMARY KEY (id, kind))
        PARTITION BY LIST (kind);
    CREATE TABLE events_all PARTITION OF events DEFAULT;";

/// One sale in that shop.
pub const SALE: &str = "INSERT INTO orders DEFAULT VALUES; \
    INSERT INTO payments (amount) VALUES (1); INSERT INTO events DEFAULT VALUES";

/// Both servers have a role `dba`, which is a member of `pg_monitor`, and a role `plain`, which is
/// not. On the publisher both may replicate.
pub struct Pair {
    pub publisher: Server,
    pub subscriber: Server,
}

impl Pair {
    /// Starts the servers, and runs `schema` on both.
    pub fn start(publisher: &str, subscriber: &str, schema: &str) -> Pair {
        let pair = Pair {
            publisher: Server::start(publisher, &[]),
            subscriber: Server::start(subscriber, &[("wal_retrieve_retry_interval", "200ms")]),
        };
        for (server, attribute) in [(&pair.publisher, "REPLICATION"), (&pair.subscriber, "")] {
            server.sql(&format!(
                "CREATE ROLE dba LOGIN {attribute} PASSWORD 'secret-of-dba' IN ROLE pg_monitor;
                 CREATE ROLE plain LOGIN {attribute} PASSWORD 'secret-of-plain'; {schema}"
            ));
        }
        pair
    }

    /// Starts a [`SHOP`] on 14 that is replicated to 18.
    pub fn shop() -> Pair {
        let pair = Pair::start("14", "18", SHOP);
        pair.subscribe("");
        pair.wait_until_ready();
        pair
    }

    /// Makes publication `shop` for all tables, and subscription `copy` with slot `copy`. `with`
    /// is empty, or a clause such as `WITH (streaming = on)`.
    pub fn subscribe(&self, with: &str) {
        self.publisher.sql("CREATE PUBLICATION shop FOR ALL TABLES");
        let conninfo = self.publisher.conninfo();
        self.subscriber.sql(&format!(
            "CREATE SUBSCRIPTION copy CONNECTION '{conninfo}' PUBLICATION shop {with}"
        ));
    }

    pub fn wait_until_ready(&self) {
        self.subscriber
            .wait_for_row("SELECT 1 FROM pg_subscription_rel HAVING bool_and(srsubstate = 'r')");
    }

    /// Returns the arguments that name both servers, for `role`.
    pub fn servers(&self, role: &str) -> String {
        let publisher = conninfo(&self.publisher, role);
        let subscriber = conninfo(&self.subscriber, role);
        format!("'{publisher}' --subscriber '{subscriber}'")
    }

    /// Starts to watch the subscription as `dba`.
    pub fn watch(&self, flags: &str) -> Walsoak {
        let servers = self.servers("dba");
        Walsoak::start(&format!("watch {servers} --subscription copy {flags}"))
    }
}

pub fn conninfo(server: &Server, role: &str) -> String {
    let port = server.port();
    format!(
        "host=127.0.0.1 port={port} user={role} dbname=postgres password=secret-of-{role} \
         sslmode=disable"
    )
}
