#!/bin/sh
# A table joins a publication while a transaction is open, and later rows are lost: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.

set_up() {
    on publisher "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    on publisher "CREATE PUBLICATION pub"
    add_reader proto_version=1
}

steps() {
    sql 1 "BEGIN"
    sql 1 "INSERT INTO t VALUES (1)"
    sql 2 "ALTER PUBLICATION pub ADD TABLE t"
    sql 1 "COMMIT"
    sql 1 "INSERT INTO t VALUES (2)"
    connect
}

check() {
    expect t 2 "SELECT *, 7 AS extra FROM t WHERE id = 2"
    judge_streams strictly
}

# shellcheck source=src/hunt/script/harness.sh
. "$(dirname "$0")/../src/hunt/script/harness.sh"
# shellcheck source=src/hunt/script/readers.sh
. "$(dirname "$0")/../src/hunt/script/readers.sh"
main "$@"
