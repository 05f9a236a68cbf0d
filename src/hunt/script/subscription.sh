# shellcheck shell=sh disable=SC2154
subscribe() {
    on subscriber "CREATE SUBSCRIPTION sub CONNECTION 'host=''$dir'' port=5432 user=postgres dbname=postgres'
                   PUBLICATION pub WITH ($1)"
}

start_consumer() {
    on subscriber "ALTER SUBSCRIPTION sub ENABLE"
}

stop_consumer() {
    on subscriber "ALTER SUBSCRIPTION sub DISABLE"
    wait_until subscriber "SELECT count(pg_terminate_backend(pid)) = 0 FROM pg_stat_subscription" ||
        give_up "the apply worker does not end"
    wait_for_idle_slots
}

apply_errors() {
    grep 'ERROR:' "$dir/subscriber.log" | grep -v 'is active for PID'
}

# The worker is started again after an error, and a few errors may pass that way.
while_behind() {
    if [ "$(apply_errors | wc -l)" -gt $((errors_before + 5)) ]; then
        bug "the apply worker fails again and again: $(apply_errors | tail -n 1)"
    fi
    start_consumer
    flush_wal >/dev/null
}

catch_up() {
    errors_before=$(apply_errors | wc -l)
    wait_until publisher "SELECT confirmed_flush_lsn >= '$position' FROM pg_replication_slots" while_behind
}

# digest SERVER QUERY
digest() {
    ask "$1" "SELECT count(*) || ' rows with the digest ' || left(md5(coalesce(string_agg(r::text, ',' ORDER BY r::text), '')), 8)
              FROM (SELECT id, n, md5(v), extra FROM ($2) q) r"
}

# compare PUBLISHERS_QUERY SUBSCRIBERS_QUERY
compare() {
    if [ "$(ask subscriber "SELECT count(*) > 0 FROM pg_prepared_xacts")" = t ]; then
        bug "a prepared transaction is left on the subscriber"
    fi
    publishers=$(digest publisher "$1") || give_up "this failed: $1"
    subscribers=$(digest subscriber "$2") || give_up "this failed: $2"
    if [ "$publishers" != "$subscribers" ]; then
        bug "the publisher has $publishers, and the subscriber has $subscribers, for: $1"
    fi
}
