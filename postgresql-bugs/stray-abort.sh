#!/bin/sh
# A subscriber gets the abort of a transaction that was never streamed: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.

set_up() {
    on publisher "ALTER DATABASE postgres SET logical_decoding_work_mem = '64kB'"
    on publisher "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    on publisher "CREATE PUBLICATION pub FOR TABLE t"
    create_server subscriber
    on subscriber "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    subscribe "enabled = false, copy_data = false, synchronous_commit = on, streaming = on"
}

steps() {
    sql 1 "BEGIN"
    sql 1 "SAVEPOINT s"
    sql 1 "INSERT INTO t SELECT generate_series(1, 1000)"
    sql 1 "ROLLBACK"
    connect
}

check() {
    compare "SELECT *, 7 AS extra FROM t" "SELECT *, 7 AS extra FROM t"
}

# shellcheck source=src/hunt/script/harness.sh
. "$(dirname "$0")/../src/hunt/script/harness.sh"
# shellcheck source=src/hunt/script/subscription.sh
. "$(dirname "$0")/../src/hunt/script/subscription.sh"
main "$@"
