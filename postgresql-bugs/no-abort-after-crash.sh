#!/bin/sh
# A streamed transaction that a crash cut off is never aborted: see docs/postgresql-bugs.md.
# Give it the bin directory of a PostgreSQL. It exits with 1 if the bug shows, and with 0 if not.

set_up() {
    on publisher "ALTER DATABASE postgres SET logical_decoding_work_mem = '64kB'"
    on publisher "CREATE TABLE t (id int PRIMARY KEY, n int, v text)"
    on publisher "CREATE PUBLICATION pub FOR TABLE t"
    add_reader proto_version=2 streaming=on
}

steps() {
    sql 1 "BEGIN"
    sql 1 "INSERT INTO t SELECT generate_series(1, 1000)"
    restart publisher immediate
    sql 1 "CHECKPOINT"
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
