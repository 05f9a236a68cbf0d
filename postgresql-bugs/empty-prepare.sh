#!/bin/sh
# A prepared transaction without changes is committed, but was never sent: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.

set_up() {
    on publisher "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    on publisher "CREATE PUBLICATION pub FOR TABLE t"
    add_reader proto_version=3 two_phase=on
}

steps() {
    sql 1 "INSERT INTO t VALUES (1)"
    sql 1 "BEGIN"
    sql 1 "SELECT FROM t FOR UPDATE"
    sql 1 "PREPARE TRANSACTION 'g'"
    sql 1 "COMMIT PREPARED 'g'"
    connect
}

check() {
    expect t 0 "SELECT *, 7 AS extra FROM t"
    judge_streams strictly
}

# shellcheck source=src/hunt/script/harness.sh
. "$(dirname "$0")/../src/hunt/script/harness.sh"
# shellcheck source=src/hunt/script/readers.sh
. "$(dirname "$0")/../src/hunt/script/readers.sh"
main "$@"
