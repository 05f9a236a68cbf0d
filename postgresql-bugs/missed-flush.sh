#!/bin/sh
# The walsender sleeps through a flush of the WAL: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.
# This is a race, so one pass is no proof.

set_up() {
    on publisher "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    on publisher "CREATE PUBLICATION pub FOR TABLE t"
    add_reader proto_version=1
}

steps() {
    connect
    # The second commit of each pair may come just as the walsender goes to sleep after the first.
    cat >"$dir/pair.sql" <<'SQL'
\set gap random(0, 2000)
SELECT pg_logical_emit_message(true, '', '') \; COMMIT \;
SELECT count(*) FROM generate_series(1, :gap) \; SELECT pg_logical_emit_message(true, '', '');
DO $$ BEGIN
    FOR poll IN 1 .. 1000 LOOP
        IF (SELECT sent_lsn >= pg_current_wal_flush_lsn() FROM pg_stat_replication) THEN RETURN; END IF;
        PERFORM pg_sleep(0.001);
    END LOOP;
    RAISE 'the walsender is asleep';
END $$;
SQL
    "$bin/pgbench" -n -T 20 -f "$dir/pair.sql" >"$dir/pgbench.errors" 2>&1
}

check() {
    if grep -q 'the walsender is asleep' "$dir/pgbench.errors"; then
        bug "the walsender has not read a flushed commit for over a second"
    fi
    grep -q '^tps' "$dir/pgbench.errors" || give_up "pgbench failed"
}

# shellcheck source=src/hunt/script/harness.sh
. "$(dirname "$0")/../src/hunt/script/harness.sh"
# shellcheck source=src/hunt/script/readers.sh
. "$(dirname "$0")/../src/hunt/script/readers.sh"
main "$@"
