#!/bin/sh
# An update lacks a key that is stored out of line: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.

set_up() {
    on publisher "CREATE TABLE t (id int, n int, v text, PRIMARY KEY (id, v))"
    on publisher "ALTER TABLE t ALTER v SET STORAGE EXTERNAL"
    on publisher "CREATE PUBLICATION pub FOR TABLE t"
    add_reader proto_version=1
}

steps() {
    sql 1 "INSERT INTO t VALUES (1, 1, repeat('x', 2200))"
    sql 1 "UPDATE t SET n = 2"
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
