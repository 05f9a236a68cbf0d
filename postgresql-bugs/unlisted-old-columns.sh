#!/bin/sh
# An old row has columns that the column list leaves out: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.

set_up() {
    on publisher "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    on publisher "CREATE PUBLICATION pub FOR TABLE t (id, v)"
    add_reader proto_version=1
}

steps() {
    sql 1 "INSERT INTO t VALUES (1)"
    sql 1 "DELETE FROM t"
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
