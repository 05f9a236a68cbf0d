#!/bin/sh
# The walsender crashes on a partition that is published through its root: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.
# This is a race, so one pass is no proof.

set_up() {
    on publisher "CREATE TABLE t (id int, n int, v text) PARTITION BY LIST (id)"
    on publisher "CREATE TABLE t_0 (v text, n int, id int)"
    on publisher "ALTER TABLE t ATTACH PARTITION t_0 DEFAULT"
    on publisher "CREATE PUBLICATION pub FOR TABLE t WITH (publish_via_partition_root)"
    add_reader proto_version=1
}

steps() {
    connect
    echo "INSERT INTO t VALUES (1, 1, 'x')" >"$dir/insert.sql"
    echo "BEGIN; GRANT USAGE ON SCHEMA public TO public; ALTER TABLE t ALTER n SET STATISTICS 10; COMMIT" >"$dir/ddl.sql"
    "$bin/pgbench" -n -T 10 -f "$dir/ddl.sql" >"$dir/ddl.errors" 2>&1 &
    "$bin/pgbench" -n -T 10 -f "$dir/insert.sql" >"$dir/insert.errors" 2>&1 || give_up "pgbench failed"
    wait $! || give_up "pgbench failed"
    end_step
}

check() {
    check_logs
}

# shellcheck source=src/hunt/script/harness.sh
. "$(dirname "$0")/../src/hunt/script/harness.sh"
# shellcheck source=src/hunt/script/readers.sh
. "$(dirname "$0")/../src/hunt/script/readers.sh"
main "$@"
