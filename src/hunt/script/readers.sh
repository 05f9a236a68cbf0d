# shellcheck shell=sh disable=SC2154
# Each reader is a pg_recvlogical with a slot of its own, which writes each connection to a file.
readers='' connections=0 confirmed=0/0 starts=''

# add_reader PGOUTPUT_OPTION...
add_reader() {
    slot=reader_$(echo "$readers" | wc -w | tr -d ' ')
    readers="$readers $slot"
    echo "$*" >"$dir/$slot.options"
    case "$*" in
    *two_phase*) two_phase=true ;;
    *) two_phase=false ;;
    esac
    on publisher "SELECT pg_create_logical_replication_slot('$slot', 'pgoutput', false, $two_phase)"
}

start_consumer() {
    connections=$((connections + 1)) receivers='' starts="$starts,$confirmed"
    for slot in $readers; do
        : >"$dir/$slot.$connections"
        : >"$dir/$slot.errors"
        # With both intervals at 0, it confirms nothing by itself.
        # shellcheck disable=SC2046
        PGOPTIONS='' "$bin/pg_recvlogical" -d postgres --start --slot "$slot" --startpos "$confirmed" --no-loop -F 0 -s 0 \
            -o publication_names=pub $(sed 's/[^ ][^ ]*/-o &/g' "$dir/$slot.options") \
            -f "$dir/$slot.$connections" 2>"$dir/$slot.errors" &
        receivers="$receivers $!"
    done
}

# pg_recvlogical cannot be told when to confirm, so the slot is advanced once it has disconnected.
confirm() {
    confirmed=$position
    end_step
}

stop_consumer() {
    on publisher "SELECT pg_terminate_backend(active_pid) FROM pg_replication_slots"
    # shellcheck disable=SC2086
    wait $receivers
    wait_for_idle_slots
    on publisher "SELECT pg_replication_slot_advance(slot_name, '$confirmed') FROM pg_replication_slots
                  WHERE confirmed_flush_lsn < '$confirmed'"
}

while_behind() {
    if grep -qE 'proto_version=|pgoutput option|requires a Boolean' "$dir"/reader_*.errors; then
        give_up "this version of PostgreSQL lacks an option that the steps need"
    fi
    if error=$(grep -h 'ERROR:' "$dir"/reader_*.errors); then
        bug "the stream ends: $error"
    fi
    if grep -q . "$dir"/reader_*.errors; then
        give_up "pg_recvlogical failed"
    fi
    flush_wal >/dev/null
}

catch_up() {
    wait_until publisher "SELECT bool_and(coalesce(sent_lsn >= '$position', false))
                          FROM pg_replication_slots LEFT JOIN pg_stat_replication ON pid = active_pid" while_behind
}

# expect TABLE FIRST_ID QUERY says what the stream must add up to. Rows with a smaller id, whatever its
# sign, come from transactions that began before the publication last changed, and are not compared.
expect() {
    on publisher "CREATE TABLE IF NOT EXISTS checked (name text, first_id int);
                  CREATE TABLE IF NOT EXISTS expected (name text, cells jsonb);
                  INSERT INTO checked VALUES ('$1', $2);
                  INSERT INTO expected SELECT '$1', to_jsonb(r) FROM (SELECT id, n, md5(v) v, extra FROM ($3) q) r"
}

# judge_streams strictly|despite-known-bugs. The second works round the four known bugs that show in the stream.
judge_streams() {
    on publisher "ALTER DATABASE postgres SET judge.leniency = '$1'"
    on publisher "$(decoder)"
    for slot in $readers; do
        options=$(cat "$dir/$slot.options")
        verdict=$(ask publisher "SELECT judge('$dir/$slot', '{${starts#,}}', '$options')") || give_up "the decoder failed"
        [ -z "$verdict" ] || bug "with $options, $verdict"
    done
    histories=$(ask publisher "SELECT count(DISTINCT digest) FROM histories") || give_up "the decoder failed"
    [ "$histories" -eq 1 ] || bug "the readers got different committed changes"
}

# These functions read pgoutput's messages, and rebuild the tables from them:
# https://www.postgresql.org/docs/current/protocol-logicalrep-message-formats.html
decoder() {
    cat <<'SQL'
CREATE TABLE histories (digest text);
CREATE TABLE replica (name text, id int, cells jsonb);
CREATE INDEX ON replica (name, id);
-- A change waits here for its commit. Its state is 'open' or 'prepared'.
CREATE TABLE pending (seq serial, state text, xid bigint, sub_xid bigint, name text, operation text, key jsonb, cells jsonb);

CREATE FUNCTION number_at(data bytea, at int, size int) RETURNS bigint LANGUAGE sql
RETURN ('x' || lpad(encode(substr(data, at, size), 'hex'), 16, '0'))::bit(64)::bigint;

CREATE FUNCTION string_at(data bytea, at int) RETURNS text LANGUAGE sql
RETURN encode(substr(data, at, position('\x00'::bytea IN substr(data, at, 256)) - 1), 'escape');

CREATE PROCEDURE require(holds boolean, otherwise text) LANGUAGE plpgsql AS $$
BEGIN
    IF holds IS NOT TRUE THEN RAISE assert_failure USING MESSAGE = otherwise; END IF;
END $$;

CREATE PROCEDURE known_bug(shows boolean, message text) LANGUAGE plpgsql AS $$
BEGIN
    CALL require(NOT shows OR current_setting('judge.leniency') = 'despite-known-bugs', message);
END $$;

-- Reads a TupleData, and moves `at` past it. The column v is reduced to its MD5, and all others are integers.
CREATE FUNCTION read_tuple(data bytea, INOUT at int, relation jsonb, OUT cells jsonb, OUT key jsonb) LANGUAGE plpgsql AS $$
DECLARE
    name text; kind text; bytes bytea; cell jsonb;
BEGIN
    CALL require(number_at(data, at, 2) = jsonb_array_length(relation->'columns'), 'a row does not fit a Relation message');
    at := at + 2; cells := '{"n": null, "v": null, "extra": 7}'; key := '{}';
    FOR i IN 0 .. jsonb_array_length(relation->'columns') - 1 LOOP
        name := relation->'columns'->>i; kind := chr(get_byte(data, at - 1)); at := at + 1;
        cell := CASE kind WHEN 'u' THEN '"unchanged"' ELSE 'null' END;
        IF kind IN ('t', 'b') THEN
            bytes := substr(data, at + 4, number_at(data, at, 4)::int); at := at + 4 + length(bytes);
            cell := CASE WHEN name = 'v' THEN to_jsonb(md5(bytes))
                         WHEN kind = 'b' THEN to_jsonb(number_at(bytes, 1, 4)::bit(32)::int)
                         ELSE encode(bytes, 'escape')::jsonb END;
        END IF;
        cells[name] := cell;
        IF relation->'key' ? name THEN key[name] := cell; END IF;
    END LOOP;
END $$;

-- Applies a transaction's changes to the replica, and returns `digest` with them added.
CREATE FUNCTION apply(committed bigint, its_state text, digest text) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    change pending; former jsonb; was_rolled_back boolean;
BEGIN
    FOR change IN SELECT * FROM pending WHERE xid = committed AND state = its_state ORDER BY seq LOOP
        was_rolled_back := pg_xact_status(change.sub_xid::text::xid8) = 'aborted';
        CALL known_bug(was_rolled_back, format(
            'subtransaction %s was rolled back, but no Stream Abort names it, so this change to %s looks committed: %s %s',
            change.sub_xid, change.name, change.operation, coalesce(change.cells, change.key)));
        CONTINUE WHEN was_rolled_back;
        digest := md5(concat(digest, change.name, change.operation, change.key, change.cells));
        IF change.operation = 'T' THEN
            DELETE FROM replica WHERE name = change.name;
        ELSIF change.operation IN ('U', 'D') THEN
            DELETE FROM replica WHERE ctid = (SELECT ctid FROM replica WHERE name = change.name
                AND id = (change.key->>'id')::int AND cells @> change.key LIMIT 1) RETURNING cells INTO former;
            CALL require(found, format('%s has no row with the key %s', change.name, change.key));
            IF change.cells->>'v' = 'unchanged' THEN change.cells['v'] := former->'v'; END IF;
        END IF;
        IF change.operation IN ('I', 'U') THEN
            INSERT INTO replica VALUES (change.name, (change.cells->>'id')::int, change.cells);
        END IF;
    END LOOP;
    RETURN digest;
END $$;

-- Returns what is wrong with a reader's files, or NULL.
CREATE FUNCTION judge(path text, starts pg_lsn[], options text) RETURNS text LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    data bytea; at int; tag text; place text; relations jsonb; relation jsonb; column_name text;
    top bigint; sub bigint; streams bigint[]; prepared bigint[] := '{}';
    lsn bigint; announced bigint; last_commit bigint; applied bigint := 0; digest text := '';
    tuple record; old_key jsonb; new_cells jsonb; difference text;
BEGIN
    TRUNCATE replica, pending;
    FOR connection IN 1 .. cardinality(starts) LOOP
        data := pg_read_binary_file(path || '.' || connection); at := 1;
        place := 'between'; relations := '{}'; streams := '{}'; last_commit := starts[connection] - '0/0';
        DELETE FROM pending WHERE state = 'open';
        WHILE at <= length(data) LOOP
            tag := chr(get_byte(data, at - 1)); at := at + 1;
            CALL require(strpos(CASE place WHEN 'between' THEN 'BbScpAKr' WHEN 'transaction' THEN 'RIUDTC'
                                           WHEN 'prepared' THEN 'RIUDTP' ELSE 'RIUDTE' END, tag) > 0,
                         format('the message %s is out of place', tag));
            CALL require(options LIKE '%two_phase%' OR strpos('bpKr', tag) = 0, 'a two-phase message comes with two_phase off');
            sub := top;
            IF place = 'segment' AND tag <> 'E' THEN sub := number_at(data, at, 4); at := at + 4; END IF;
            CASE
            WHEN tag = 'B' THEN
                top := number_at(data, at + 16, 4); announced := number_at(data, at, 8); place := 'transaction'; at := at + 20;
            WHEN tag = 'b' THEN
                top := number_at(data, at + 24, 4); place := 'prepared'; at := at + 29 + length(string_at(data, at + 28));
            WHEN tag = 'S' THEN
                top := number_at(data, at, 4); place := 'segment';
                CALL require(options LIKE '%streaming%', 'a segment comes with streaming off');
                CALL require((get_byte(data, at + 3) = 1) <> (top = ANY (streams)), 'Stream Start is wrong about being the first');
                streams := array_remove(streams, top) || top; at := at + 5;
            WHEN tag = 'E' THEN
                place := 'between';
            WHEN tag = 'A' THEN
                top := number_at(data, at, 4); sub := number_at(data, at + 4, 4);
                CALL known_bug(top <> ALL (streams), format('Stream Abort names transaction %s, which was not streamed', top));
                DELETE FROM pending WHERE state = 'open' AND xid = top AND sub IN (top, sub_xid);
                IF sub = top THEN streams := array_remove(streams, top); END IF;
                at := at + CASE WHEN options LIKE '%parallel%' THEN 24 ELSE 8 END;
            WHEN tag = 'R' THEN
                -- A partition counts as its root.
                DECLARE
                    oid text := number_at(data, at, 4); columns int;
                BEGIN
                    at := at + 5 + length(string_at(data, at + 4));
                    relation := jsonb_build_object('name', regexp_replace(string_at(data, at), '_\d$', ''),
                                                   'columns', '[]'::jsonb, 'key', '{}'::jsonb);
                    at := at + 2 + length(string_at(data, at)); columns := number_at(data, at, 2); at := at + 2;
                    FOR i IN 0 .. columns - 1 LOOP
                        column_name := string_at(data, at + 1); relation['columns'][i] := to_jsonb(column_name);
                        IF get_byte(data, at - 1) = 1 THEN relation['key'][column_name] := 'true'; END IF;
                        at := at + 10 + length(column_name);
                    END LOOP;
                    relations[oid] := relation;
                END;
            WHEN tag = 'T' THEN
                FOR i IN 1 .. number_at(data, at, 4) LOOP
                    relation := relations->(number_at(data, at + 1 + 4 * i, 4)::text);
                    CALL require(relation IS NOT NULL, 'Truncate comes before a Relation message');
                    INSERT INTO pending VALUES (DEFAULT, 'open', top, sub, relation->>'name', tag);
                END LOOP;
                at := at + 5 + 4 * number_at(data, at, 4);
            WHEN tag IN ('I', 'U', 'D') THEN
                relation := relations->(number_at(data, at, 4)::text);
                tuple := read_tuple(data, at + 5, relation); old_key := tuple.key;
                IF tag = 'U' AND get_byte(data, at + 3) <> ascii('N') THEN tuple := read_tuple(data, tuple.at + 1, relation); END IF;
                at := tuple.at; new_cells := CASE WHEN tag <> 'D' THEN tuple.cells END;
                INSERT INTO pending (state, xid, sub_xid, name, operation, key, cells)
                SELECT 'open', top, sub, name, tag, old_key, new_cells FROM checked
                WHERE name = relation->>'name' AND abs((tuple.cells->>'id')::int) < first_id IS NOT TRUE;
            ELSE
                -- The rest end a transaction. Stream Commit (c) begins with its id. Then all have flags, two positions
                -- and a time, and Rollback Prepared (r) a second time. The two-phase ones end with the id and the GID.
                CALL require(tag <> 'C' OR number_at(data, at + 1, 8) = announced, 'Commit is at another position than Begin announced');
                IF tag = 'c' THEN top := number_at(data, at, 4); at := at + 4; END IF;
                lsn := number_at(data, at + 9, 8); place := 'between'; at := at + CASE tag WHEN 'r' THEN 33 ELSE 25 END;
                IF tag NOT IN ('C', 'c') THEN top := number_at(data, at, 4); at := at + 5 + length(string_at(data, at + 4)); END IF;
                CALL require(tag IN ('K', 'r') OR (tag IN ('c', 'p')) = (top = ANY (streams)),
                             format('transaction %s ends with the message %s, which does not fit how it was sent', top, tag));
                CALL known_bug(tag IN ('K', 'r') AND top = ANY (streams),
                               format('the prepared transaction %s ends while a second stream of it is open', top));
                streams := array_remove(streams, top);
                IF tag IN ('C', 'c', 'K') THEN
                    CALL require(lsn > last_commit, 'a commit is out of order, or from before the start that was asked for');
                    CALL known_bug(tag = 'K' AND top <> ALL (prepared) AND lsn > applied, 'Commit Prepared names a transaction that was not sent');
                    IF lsn > applied THEN digest := apply(top, CASE tag WHEN 'K' THEN 'prepared' ELSE 'open' END, digest); END IF;
                    last_commit := lsn; applied := greatest(applied, lsn);
                END IF;
                DELETE FROM pending WHERE xid = top AND (state = 'prepared' OR tag NOT IN ('P', 'p'));
                UPDATE pending SET state = 'prepared' WHERE xid = top;
                prepared := array_remove(prepared, top);
                IF tag IN ('P', 'p') THEN prepared := prepared || top; END IF;
            END CASE;
            -- pg_recvlogical ends each message with a newline.
            at := at + 1;
        END LOOP;
    END LOOP;
    CALL require(place = 'between' AND streams = '{}' AND prepared = '{}', 'a transaction in the stream never ends');
    SELECT format('in %s, the row %s %s', name, cells, CASE WHEN sum(surplus) < 0 THEN 'is missing' ELSE 'should not be there' END)
    INTO difference FROM (SELECT name, cells, 1 AS surplus FROM replica UNION ALL SELECT name, cells, -1 FROM expected) rows
    GROUP BY name, cells HAVING sum(surplus) <> 0 LIMIT 1;
    INSERT INTO histories VALUES (digest);
    RETURN difference;
EXCEPTION WHEN assert_failure THEN
    RETURN SQLERRM;
END $$;
SQL
}
