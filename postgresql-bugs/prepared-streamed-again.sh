#!/bin/sh
# A prepared transaction is streamed again, and that stream never ends: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.

set_up() {
    on publisher "ALTER DATABASE postgres SET logical_decoding_work_mem = '64kB'"
    on publisher "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    on publisher "CREATE PUBLICATION pub FOR TABLE t"
    on publisher "ALTER TABLE t ALTER v SET STORAGE EXTERNAL"
    add_reader proto_version=3 streaming=on two_phase=on
}

steps() {
    connect
    sql 1 "BEGIN"
    sql 1 "INSERT INTO t VALUES (1)"
    sql 1 "PREPARE TRANSACTION 'g'"
    confirm
    disconnect
    sql 1 "INSERT INTO t VALUES (2, 2, repeat('x', 100000))"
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
