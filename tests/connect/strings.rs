//! The forms of a connection string, and the sources that complete it.

use crate::bench::{Bench, Expect::*};
use crate::server::wait_until;

#[test]
fn pairs_urls_and_variables_mean_what_they_mean_to_psql() {
    let bench = Bench::start(&[]);
    bench.check(&[
        ("{ada}", Session("ada/shop plain")),
        (
            "  host = localhost\tport = '{port}'\nuser=ada password=hunter2 ",
            Session("ada/ada plain"),
        ),
        (
            r"{ada} user=odd password='hunter2 \'@:/\\%é'",
            Session("odd/shop plain"),
        ),
        (
            r"{ada} user=odd password=hunter2\ '@:/\\%é",
            Session("odd/shop plain"),
        ),
        (
            "host={dir} port={port} user=ada sslmode=verify-full",
            Session("ada/ada socket"),
        ),
        ("{ada} host=::ffff:127.0.0.1", Session("ada/shop plain")),
        (
            "{ada} host=db.invalid hostaddr=127.0.0.1",
            Session("ada/shop plain"),
        ),
        (
            "{ada} host='' hostaddr=127.0.0.1",
            Session("ada/shop plain"),
        ),
        (
            "{ada} application_name='my app'",
            Session("ada/shop plain as my app"),
        ),
        (
            "{ada} keepalives_idle=5 keepalives_count=2 tcp_user_timeout=90000",
            Session("ada/shop plain"),
        ),
        (
            "{ada} keepalives=0 connect_timeout=0 gssencmode=disable",
            Session("ada/shop plain"),
        ),
        ("{ada} options='-c no_such=1'", Fails("no_such")),
        ("{ada} colour=blue", Fails("\"colour\" is not a keyword")),
        ("{ada} sslmode=REQUIRE", Fails("sslmode must be one of")),
        ("{ada} port=70000", Fails("port must be a number")),
        ("{ada} port={port},{port}", Fails("one for each host")),
        (
            "{ada} hostaddr=localhost",
            Fails("hostaddr must be an IP address"),
        ),
        (
            "{ada} connect_timeout=5s",
            Fails("connect_timeout must be a whole number"),
        ),
        ("{ada} application_name='open", Fails("no closing quote")),
        (
            "postgresql://ada:hunter2@127.0.0.1:{port}/shop",
            Session("ada/shop plain"),
        ),
        (
            "postgres://odd:hunter2%20'%40:%2F%5C%25%C3%A9@localhost:{port}/shop",
            Session("odd/shop plain"),
        ),
        (
            "postgres://ada:hunter2@[::ffff:127.0.0.1]:{port}/",
            Session("ada/ada plain"),
        ),
        (
            "postgres://ada@{dir%}:{port}/shop?application_name=a+b%26",
            Session("ada/shop socket as a+b&"),
        ),
        (
            "postgres:///ada?host={dir}&port={port}&user=ada&dbname=shop&",
            Session("ada/shop socket"),
        ),
        (
            "postgres://ada:hunter2@localhost:{closed},127.0.0.1:{port}/shop",
            Session("ada/shop plain"),
        ),
        (
            "postgres://ada:hunter2@127.0.0.1:{port}/shop?ssl=true",
            Fails("offers no TLS"),
        ),
        (
            "postgres://ada:hunter2@127.0.0.1:{port}/shop?pgbouncer=true",
            Fails("\"pgbouncer\" is not a keyword"),
        ),
        (
            "postgres://ada:hunter2@127.0.0.1:{port}/shop?options=-cwork_mem=1MB",
            Fails("%3D"),
        ),
        (
            "postgres://ada:hunter2@127.0.0.1:{port}/sh%00p",
            Fails("NUL"),
        ),
        (
            "PGHOST=127.0.0.1 PGPORT={port} PGUSER=ada PGPASSWORD=hunter2",
            Session("ada/ada plain"),
        ),
        (
            "PGHOST={dir} PGPORT={port} PGUSER=ada PGDATABASE=none shop",
            Session("ada/shop socket"),
        ),
        (
            "PGHOST={dir} PGPORT={port} PGUSER=ada PGDATABASE=shop postgres://",
            Session("ada/shop socket"),
        ),
        (
            "PGPORT={port} PGPASSWORD=hunter2 postgres://ada:@127.0.0.1/shop",
            Session("ada/shop plain"),
        ),
        (
            "PGUSER=odd PGDATABASE=shop PGAPPNAME=env {ada} dbname=''",
            Session("ada/ada plain as env"),
        ),
        ("PGOPTIONS=-cno_such=1 {ada}", Fails("no_such")),
        ("PGSSLMODE=require {ada}", Fails("offers no TLS")),
        ("PGREQUIRESSL=1 {ada}", Fails("offers no TLS")),
        (
            "PGSSLMODE=require {ada} sslmode=disable",
            Session("ada/shop plain"),
        ),
    ]);
}

#[test]
fn password_and_service_files_are_read_as_psql_reads_them() {
    let bench = Bench::start(&[]);
    let passwords = "# 127.0.0.1:*:*:ada:commented\r\n\r\n127.0.0.1:{closed}:*:ada:other port\r\n\
        127.0.0.1:{port}:shop:ada:hunter2\r\n*:*:*:odd:hunter2 '@\\:/\\\\%é:ignored\r\n\
        \\:\\:ffff\\:127.0.0.1:*:*:ada:hunter2\r\nnamed.invalid:*:*:ada:hunter2\r\n*:*:*:ada:wrong";
    bench.write(".pgpass", 0o600, bench.expand(passwords));
    bench.write("other", 0o600, "*:*:*:*:hunter2\n");
    bench.write("open", 0o644, "*:*:*:*:hunter2\n");
    let services = "# Mine\r\n\r\n[store]\r\n  host=127.0.0.1  \r\n\r\n# port=1\r\nport={port}\r\nuser=ada\r\n\
        dbname=shop\r\ndbname=second\r\n[broken]\r\npassword hunter2\r\n[nested]\r\nservice=store\r\n\
        [spaced]\r\npassword = hunter2";
    bench.write(".pg_service.conf", 0o644, bench.expand(services));
    let shared = "[store]\nhost={dir}\nport={port}\nuser=ada\n[shared]\nhost={dir}\nport={port}\nuser=odd\ndbname=shop";
    bench.write("etc/pg_service.conf", 0o644, bench.expand(shared));
    bench.check(&[
        ("{ada} password=''", Session("ada/shop plain")),
        ("{ada} password='' user=odd", Session("odd/shop plain")),
        (
            "{ada} password='' dbname=ada",
            Fails("password authentication failed"),
        ),
        (
            "{ada} password='' dbname=ada host=::ffff:127.0.0.1",
            Session("ada/ada plain"),
        ),
        (
            "{ada} password='' dbname=ada host=named.invalid hostaddr=127.0.0.1",
            Session("ada/ada plain"),
        ),
        (
            "{ada} password='' host=127.0.0.1,127.0.0.1 port={closed},{port}",
            Session("ada/shop plain"),
        ),
        (
            "{ada} password=hunter2x",
            Fails("password authentication failed"),
        ),
        (
            "PGPASSFILE=other {ada} password='' dbname=ada",
            Session("ada/ada plain"),
        ),
        ("{ada} password='' passfile=open", Fails("none was given")),
        ("service=store", Session("ada/shop plain")),
        (
            "PGSERVICE=store PGUSER=odd PGDATABASE=ada",
            Session("ada/shop plain"),
        ),
        ("postgres://odd@/?service=store", Session("odd/shop plain")),
        ("service=shared", Session("odd/shop socket")),
        (
            "PGSERVICEFILE=etc/pg_service.conf service=store",
            Session("ada/ada socket"),
        ),
        (
            "PGSERVICEFILE=missing service=shared",
            Fails("PGSERVICEFILE"),
        ),
        (
            "{ada} service=stor",
            Fails("service \"stor\" is not defined"),
        ),
        (
            "{ada} service=broken",
            Fails("line 12 is not keyword=value"),
        ),
        ("{ada} service=nested", Fails("do not nest")),
        ("{ada} service=spaced", Fails("no space before")),
    ]);
}

#[test]
fn the_host_of_the_right_kind_is_chosen() {
    let mut bench = Bench::start(&[]);
    bench.standby = Some(bench.server.standby(&[]));
    const PRIMARY: &str = "ada/shop plain";
    const STANDBY: &str = "ada/shop plain on the standby";
    let cases = [
        ("{standby},{port}", "any", Session(STANDBY)),
        ("{closed},{port}", "any", Session(PRIMARY)),
        ("{standby},{port}", "primary", Session(PRIMARY)),
        ("{standby},{port}", "read-write", Session(PRIMARY)),
        ("{port},{standby}", "standby", Session(STANDBY)),
        ("{port},{standby}", "read-only", Session(STANDBY)),
        ("{port},{standby}", "prefer-standby", Session(STANDBY)),
        ("{closed},{port}", "prefer-standby", Session(PRIMARY)),
        (
            "{port},{standby}",
            "read-only options=-cdefault_transaction_read_only=on",
            Session(PRIMARY),
        ),
        (
            "{port},{standby}",
            "standby load_balance_hosts=random",
            Session(STANDBY),
        ),
        (
            "{closed},{standby}",
            "primary",
            Later("the server is a standby"),
        ),
        (
            "{port},{closed}",
            "standby",
            Later("the server is a primary"),
        ),
        (
            "{port},{standby}",
            "any password=hunter2x",
            Fails("127.0.0.1:{port}: password authentication"),
        ),
        (
            "{port},{standby}",
            "master",
            Fails("target_session_attrs must be one of"),
        ),
    ];
    let both = |ports, attrs| {
        format!("{{ada}} host=127.0.0.1,127.0.0.1 port={ports} target_session_attrs={attrs}")
    };
    for (ports, attrs, expected) in cases {
        bench.check(&[(&both(ports, attrs), expected)]);
    }
    let shuffled = both("{port},{standby}", "any load_balance_hosts=random");
    wait_until("the second host to be drawn", || {
        bench.walsoak(&shuffled).unwrap() == STANDBY
    });

    let standby = bench.standby.take().unwrap();
    standby.stop().unwrap();
    standby.configure(&[("hot_standby", "off")]).unwrap();
    standby.resume().unwrap();
    let port = standby.port();
    bench.check(&[
        (&both(&format!("{port},{{port}}"), "any"), Session(PRIMARY)),
        (&format!("{{ada}} port={port}"), Later("hot_standby = on")),
    ]);
}
