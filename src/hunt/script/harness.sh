# shellcheck shell=sh disable=SC2154,SC2034
bug() {
    echo "BUG: $*"
    exit 1
}

# A crash is the bug, whatever it was that failed because of it.
check_logs() {
    if grep -hE 'No space left|quota exceeded|out of memory|by signal 9:' "$dir"/*.log >&2; then
        echo "Cannot tell: a server ran out of memory or of disk space" >&2
        exit 2
    fi
    if crash=$(grep -hE 'TRAP:|PANIC:|terminated by signal' "$dir"/*.log); then
        bug "a process has crashed: $crash"
    fi
}

give_up() {
    sleep 1
    check_logs
    echo "Cannot tell: $*" >&2
    cat "$dir"/*.errors >&2
    exit 2
}

# PostgreSQL does not run as root.
as_owner() {
    if [ "$(id -u)" -eq 0 ]; then
        # shellcheck disable=SC2016
        su -s /bin/sh -c '"$0" "$@"' -- nobody "$@"
    else
        "$@"
    fi </dev/null >>"$dir/server.errors" 2>&1
}

port_of() {
    if [ "$1" = publisher ]; then echo 5432; else echo 5433; fi
}

start_server() {
    as_owner "$bin/pg_ctl" start --silent -D "$dir/$1" -l "$dir/$1.log" ||
        give_up "the $1 does not start: $(tail -n 5 "$dir/$1.log")"
}

create_server() {
    as_owner "$bin/initdb" -D "$dir/$1" -U postgres -A trust -E UTF8 --no-locale --no-sync ||
        give_up "initdb failed"
    : >"$dir/server.errors"
    cat >>"$dir/$1/postgresql.conf" <<CONF
listen_addresses = ''
unix_socket_directories = '$dir'
port = $(port_of "$1")
wal_level = logical
max_prepared_transactions = 100
fsync = off
autovacuum = off
checkpoint_timeout = 1d
log_checkpoints = off
wal_sender_timeout = 0
wal_retrieve_retry_interval = 20ms
lc_messages = C
CONF
    start_server "$1"
}

# ask SERVER SQL [DATABASE] prints a result.
ask() {
    "$bin/psql" -XAtq -v ON_ERROR_STOP=1 -p "$(port_of "$1")" -d "${3:-postgres}" -c "$2" 2>>"$dir/psql.errors"
}

on() {
    ask "$@" >/dev/null || give_up "this failed on the $1: $2"
}

# A commit in another database makes all WAL decodable, that of open transactions too.
flush_wal() {
    ask publisher "SELECT pg_logical_emit_message(true, '', '')" template1 || give_up "the publisher has gone"
}

# wait_until SERVER CONDITION [COMMAND] runs the command while it waits, and fails after 15 s.
wait_until() {
    deadline=$(($(date +%s) + 15))
    until [ "$(ask "$1" "$2")" = t ]; do
        check_logs
        ${3:-}
        [ "$(date +%s)" -le "$deadline" ] || return 1
        sleep 0.05
    done
}

end_step() {
    position=$(flush_wal) || give_up "the publisher has gone"
    if $connected; then
        catch_up || bug "the consumer does not catch up"
    fi
}

# Session N is a psql that reads from descriptor 2N + 1, and answers on 2N + 2.
sql() {
    if [ ! -p "$dir/session$1.in" ]; then
        mkfifo "$dir/session$1.in" "$dir/session$1.out"
        "$bin/psql" -XAtq -v ON_ERROR_STOP=1 -o /dev/null <"$dir/session$1.in" >"$dir/session$1.out" \
            2>>"$dir/psql.errors" &
        children="$children $!"
        eval "exec $(($1 * 2 + 1))>\"\$dir/session$1.in\" $(($1 * 2 + 2))<\"\$dir/session$1.out\""
    fi
    eval "printf '%s;\n%s\n' \"\$2\" '\\echo done' >&$(($1 * 2 + 1)); read -r _ <&$(($1 * 2 + 2))" ||
        give_up "this failed: $2"
    end_step
}

connect() {
    start_consumer
    connected=true
    end_step
}

disconnect() {
    stop_consumer
    connected=false
    end_step
}

wait_for_idle_slots() {
    wait_until publisher "SELECT count(*) = 0 FROM pg_replication_slots WHERE active" ||
        give_up "a walsender does not end"
}

# restart SERVER MODE
restart() {
    as_owner "$bin/pg_ctl" stop --silent -D "$dir/$1" -m "$2" || give_up "the $1 does not stop"
    if [ "$1" = publisher ]; then
        rm -f "$dir"/session*
    fi
    start_server "$1"
    end_step
}

stop_servers() {
    for server in subscriber publisher; do
        as_owner "$bin/pg_ctl" stop -D "$dir/$server" -m immediate -t 3
    done
}

# Whatever the script is waiting for ends when the servers do.
watchdog() {
    deadline=$(($(date +%s) + 50))
    while [ "$(date +%s)" -lt "$deadline" ] && kill -0 $$; do
        sleep 1
    done
    if kill -USR1 $$; then
        stop_servers
    else
        # The script was killed, and could not clean up.
        clean_up
    fi
}

clean_up() {
    trap '' HUP INT TERM USR1
    stop_servers
    for child in $children; do
        kill -0 "$child" 2>/dev/null && kill "$child" 2>/dev/null
    done
    rm -rf "$dir"
}

main() {
    for program in postgres initdb pg_ctl psql pg_recvlogical; do
        if [ $# -ne 1 ] || [ ! -x "$1/$program" ]; then
            echo "usage: $0 BINDIR, where BINDIR has PostgreSQL's $program" >&2
            exit 2
        fi
    done
    unset CDPATH
    bin=$(cd "$1" && pwd)
    # The PG variables are meant for other servers.
    for name in $(env | sed -n 's/^\(PG[A-Z_]*\)=.*/\1/p'); do
        unset "$name"
    done
    umask 022
    dir=$(mktemp -d) && dir=$(cd "$dir" && pwd) && cd / || exit 2
    case $dir in
    *[\',\\]*)
        echo "Cannot tell: set TMPDIR to a path without a quote, a comma or a backslash" >&2
        rmdir "$dir"
        exit 2
        ;;
    esac
    children=''
    watchdog </dev/null >/dev/null 2>&1 &
    children=$! connected=false
    trap clean_up EXIT
    trap 'exit 2' HUP INT TERM
    trap 'echo "Cannot tell: it takes more than 50 s" >&2; exit 2' USR1
    trap : PIPE
    if [ "$(id -u)" -eq 0 ]; then
        chown nobody "$dir"
    fi
    export PGHOST="$dir" PGUSER=postgres PGDATABASE=postgres PGOPTIONS='-c statement_timeout=15s'

    create_server publisher
    set_up
    steps
    disconnect
    check_logs
    check
    echo "The bug does not show on $("$bin/postgres" --version)."
}
