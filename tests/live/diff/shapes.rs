//! What replication has brought over faithfully is equal, however the two sides are laid out.

use super::{assert_counts, diff, readable};
use crate::pair::conninfo;
use crate::server::{rows, wait_until};
use crate::walsoak::Walsoak;

/// Each case has its table, the SQL for the publisher, the SQL for the subscriber, and a change to
/// one row on the subscriber.
const CASES: [(&str, &str, &str, &str); 11] = [
    (
        "filtered",
        "CREATE TABLE filtered (id int PRIMARY KEY, v text);
         INSERT INTO filtered SELECT g, 'v' FROM generate_series(1, 9) g;
         ALTER PUBLICATION shop ADD TABLE filtered WHERE (id < 3);
         ALTER PUBLICATION second ADD TABLE filtered WHERE (id > 7)",
        "CREATE TABLE filtered (id int PRIMARY KEY, v text)",
        "UPDATE filtered SET v = NULL WHERE id = 8",
    ),
    (
        "listed",
        "CREATE TABLE listed (id int PRIMARY KEY, v text, hidden text DEFAULT 'h');
         INSERT INTO listed VALUES (1, NULL);
         ALTER PUBLICATION shop ADD TABLE listed (id, v)",
        "CREATE TABLE listed (own int DEFAULT 4, hidden text, v text, id int PRIMARY KEY)",
        "UPDATE listed SET v = ''",
    ),
    (
        "computed",
        "CREATE TABLE computed (id int PRIMARY KEY, v int, twice int GENERATED ALWAYS AS (2 * v) STORED);
         INSERT INTO computed VALUES (1, 1);
         ALTER PUBLICATION shop ADD TABLE computed",
        "CREATE TABLE computed (id int PRIMARY KEY, v int, twice int)",
        "UPDATE computed SET v = 2",
    ),
    (
        "timed",
        "CREATE TABLE timed (day date PRIMARY KEY, at timestamptz, never timestamp);
         INSERT INTO timed VALUES ('2020-03-04', now());
         ALTER PUBLICATION shop ADD TABLE timed",
        "CREATE TABLE timed (day date PRIMARY KEY, at timestamptz, never timestamp)",
        "UPDATE timed SET at = at + '1 microsecond'",
    ),
    (
        "rooted",
        "CREATE TABLE rooted (id int PRIMARY KEY, v int) PARTITION BY HASH (id);
         CREATE TABLE rooted_0 PARTITION OF rooted FOR VALUES WITH (MODULUS 2, REMAINDER 0);
         CREATE TABLE rooted_1 PARTITION OF rooted FOR VALUES WITH (MODULUS 2, REMAINDER 1);
         INSERT INTO rooted SELECT g, g FROM generate_series(1, 9) g;
         ALTER PUBLICATION shop ADD TABLE rooted",
        "CREATE TABLE rooted (id int PRIMARY KEY, v int)",
        "UPDATE rooted SET v = 0 WHERE id = 3",
    ),
    (
        "flat",
        r#"CREATE TABLE flat (a text, b uuid, v int, PRIMARY KEY (a, b));
         INSERT INTO flat VALUES ($$a"{,\'$$, gen_random_uuid(), 1), ('B', gen_random_uuid(), 2);
         ALTER PUBLICATION shop ADD TABLE flat"#,
        r#"CREATE TABLE flat (v int, a varchar COLLATE "POSIX", b uuid, PRIMARY KEY (a, b))
             PARTITION BY LIST (a);
         CREATE TABLE flat_b PARTITION OF flat FOR VALUES IN ('B');
         CREATE TABLE flat_rest PARTITION OF flat DEFAULT"#,
        "UPDATE flat SET v = 0 WHERE v = 1",
    ),
    (
        "parent",
        "CREATE TABLE parent (id int PRIMARY KEY, v int); CREATE TABLE child () INHERITS (parent);
         INSERT INTO parent VALUES (1, 1); INSERT INTO child VALUES (2, 2);
         ALTER PUBLICATION shop ADD TABLE ONLY parent",
        "CREATE TABLE parent (id int PRIMARY KEY, v int)",
        "UPDATE parent SET v = 0",
    ),
    (
        "printed",
        r#"CREATE TYPE mood AS ENUM ('low', 'high');
         CREATE TABLE printed (mood mood PRIMARY KEY, at timestamptz, day date, span interval,
             f float8, b bytea, j json, p point);
         INSERT INTO printed VALUES ('low', now(), '2020-03-04', '1 year -2 days', 0.1::float8 + 0.2,
             '\x00ff', '{"a":  1}', '(1,2)');
         ALTER PUBLICATION shop ADD TABLE printed"#,
        "CREATE TYPE mood AS ENUM ('high', 'low');
         CREATE TABLE printed (mood mood PRIMARY KEY, at timestamptz, day date, span interval,
             f float8, b bytea, j json, p point)",
        "UPDATE printed SET f = 0.3",
    ),
    (
        "widened",
        r#"CREATE TABLE widened (id int PRIMARY KEY, n numeric(5, 1), i int, f float4, j json,
             c varchar(2), d date, at timestamp, zoned timestamptz, yes bool, a numeric(3, 1)[],
             no bool DEFAULT false);
         INSERT INTO widened VALUES (-1, 1.5, 2, 0.1, '{"b":1,"a":2}', 'c', '2020-01-01', now(), now(),
             true, '{1}');
         ALTER PUBLICATION shop ADD TABLE widened"#,
        "CREATE TABLE widened (id bigint PRIMARY KEY, n numeric(9, 3), i numeric(9, 2), f float8,
             j jsonb, c char(5), d timestamp, at timestamptz, zoned timestamp, yes text,
             a numeric(6, 3)[], no char(3))",
        "UPDATE widened SET n = 1.501",
    ),
    (
        r#""Odd "" name""#,
        r#"CREATE TABLE "Odd "" name" ("a'b" numeric PRIMARY KEY, id int, hash int, key int, r int);
         INSERT INTO "Odd "" name" VALUES (1.0, 1, 2, 3, 4);
         ALTER PUBLICATION shop ADD TABLE "Odd "" name""#,
        r#"CREATE TABLE "Odd "" name" ("a'b" numeric PRIMARY KEY, id int, hash int, key int, r int)"#,
        r#"UPDATE "Odd "" name" SET hash = 0"#,
    ),
    (
        "text_key",
        "CREATE TABLE text_key (k text NOT NULL UNIQUE, v int);
         INSERT INTO text_key VALUES ('k', 1);
         ALTER PUBLICATION shop ADD TABLE text_key",
        "CREATE TABLE text_key (k text NOT NULL UNIQUE, v int)",
        "UPDATE text_key SET v = 0",
    ),
];

#[test]
fn filters_lists_partitions_types_and_settings_make_no_difference_and_hide_none() {
    let pair = readable("18", "18", "");
    pair.publisher.sql(
        "CREATE PUBLICATION shop WITH (publish_via_partition_root); CREATE PUBLICATION second;
         ALTER DATABASE postgres SET TimeZone = 'Asia/Kolkata'",
    );
    pair.subscriber.sql(
        "ALTER DATABASE postgres SET TimeZone = 'America/Lima';
         ALTER ROLE dba SET DateStyle = 'German'; ALTER ROLE dba SET IntervalStyle = iso_8601;
         ALTER ROLE dba SET bytea_output = escape; ALTER ROLE dba SET extra_float_digits = 0",
    );
    for (_, on_publisher, on_subscriber, _) in CASES {
        pair.publisher.sql(on_publisher);
        pair.subscriber.sql(on_subscriber);
    }
    pair.subscriber.sql(&format!(
        "CREATE SUBSCRIPTION copy CONNECTION '{}' PUBLICATION shop, second",
        pair.publisher.conninfo()
    ));
    pair.wait_until_ready();
    diff(&pair, "--subscription copy")
        .exits(0)
        .says("equal: 23 rows in 11 tables")
        .says("columns: public.computed.twice, public.listed.hidden")
        .says("tables that are not published: public.child");
    diff(&pair, "--subscription copy --table rooted_0")
        .exits(2)
        .says("published as part of public.rooted");

    for (_, _, _, change) in CASES {
        pair.subscriber.sql(change);
    }
    let found = diff(&pair, "--subscription copy --show-values")
        .exits(1)
        .says("changed: id = -1, in n\n");
    for (name, ..) in CASES {
        assert_counts(&found, &format!("public.{name}"), [0, 0, 1, 0]);
    }

    pair.publisher.sql("TRUNCATE computed");
    pair.subscriber
        .wait_for_row("SELECT count(*) FROM computed HAVING count(*) = 0");
    pair.subscriber.sql(
        "INSERT INTO filtered VALUES (5, 'v'); ALTER TABLE rooted DROP v;
         ALTER TABLE printed ALTER at TYPE text;
         ALTER TABLE computed DROP v;
         UPDATE pg_index SET indisready = false WHERE indrelid = 'text_key'::regclass;
         INSERT INTO text_key VALUES ('not in the index');
         UPDATE pg_index SET indisready = true WHERE indrelid = 'text_key'::regclass",
    );
    let found = diff(&pair, "--subscription copy")
        .exits(1)
        .says("public.computed is equal now, but the subscriber lacks these columns: v")
        .says("equal values can look changed");
    assert_counts(&found, "public.printed", [0, 0, 0, 1]);
    assert_counts(&found, "public.text_key", [0, 1, 1, 0]);
    assert_counts(&found, "public.filtered", [0, 1, 1, 0]);
    assert_counts(&found, "public.rooted", [0, 0, 9, 0]);
}

#[test]
fn text_is_equal_in_any_two_encodings() {
    let pair = readable("14", "18", "");
    let schema = "CREATE TABLE words (word text PRIMARY KEY, meaning jsonb, more jsonb[])";
    pair.publisher.sql(schema);
    pair.publisher.sql(
        r#"CREATE PUBLICATION shop FOR ALL TABLES;
         INSERT INTO words VALUES ('été', '{"é": [1, {"à": 2, "ab": 3}], "ab": 0}'),
             ('ça', NULL), ('plain', '[]');
         UPDATE words SET more = ARRAY[meaning]"#,
    );
    let publisher = conninfo(&pair.publisher, "dba");
    for encoding in ["latin1", "sql_ascii"] {
        pair.subscriber.sql(&format!(
            "CREATE DATABASE {encoding} ENCODING '{encoding}' LOCALE 'C' TEMPLATE template0"
        ));
        let mut session = pair.subscriber.session_in(encoding);
        rows(&mut session, schema);
        let subscribe = format!(
            "CREATE SUBSCRIPTION {encoding} CONNECTION '{}' PUBLICATION shop",
            pair.publisher.conninfo()
        );
        rows(&mut session, &subscribe);
        wait_until("the copy", || {
            let ready = "SELECT 1 FROM pg_subscription_rel WHERE srsubstate = 'r'";
            !rows(&mut session, ready).is_empty()
        });
        let subscriber = conninfo(&pair.subscriber, "dba");
        let command = format!(
            "diff '{publisher}' --subscriber '{subscriber} dbname={encoding}' --subscription {encoding}"
        );
        Walsoak::start(&command).finish().exits(0);

        rows(
            &mut session,
            "UPDATE words SET meaning = replace(meaning::text, '3', '4')::jsonb WHERE word = 'été';
             DELETE FROM words WHERE word = 'ça'",
        );
        let found = Walsoak::start(&command).finish();
        let found = found.exits(1).says("changed: word = 'été', in meaning");
        assert_counts(&found, "public.words", [1, 0, 1, 0]);
    }
}
