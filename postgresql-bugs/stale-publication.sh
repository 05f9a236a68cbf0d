#!/bin/sh
# A table joins a publication while a transaction is prepared, and after a reconnect its rows are lost: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.

set_up() {
    on publisher "ALTER DATABASE postgres SET logical_decoding_work_mem = '64kB'"
    on publisher "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    on publisher "CREATE PUBLICATION pub FOR TABLE t"
    on publisher "ALTER TABLE t ALTER v SET STORAGE EXTERNAL"
    create_server subscriber
    on subscriber "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    subscribe "enabled = false, copy_data = false, synchronous_commit = on, streaming = on, two_phase = true"
}

steps() {
    sql 1 "ALTER PUBLICATION pub DROP TABLE t"
    connect
    sql 1 "BEGIN"
    sql 1 "INSERT INTO t VALUES (1)"
    sql 1 "PREPARE TRANSACTION 'g'"
    sql 1 "ALTER PUBLICATION pub ADD TABLE t"
    disconnect
    sql 1 "INSERT INTO t VALUES (2, 2, repeat('x', 100000))"
    sql 1 "COMMIT PREPARED 'g'"
    sql 1 "INSERT INTO t VALUES (3)"
    connect
}

check() {
    compare "SELECT *, 7 AS extra FROM t WHERE id > 1" "SELECT *, 7 AS extra FROM t WHERE id > 1"
}

# shellcheck source=src/hunt/script/harness.sh
. "$(dirname "$0")/../src/hunt/script/harness.sh"
# shellcheck source=src/hunt/script/subscription.sh
. "$(dirname "$0")/../src/hunt/script/subscription.sh"
main "$@"
