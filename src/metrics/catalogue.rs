//! Every metric, declared once. Dashboards and alerts rely on these names: none ever goes away.

use crate::model::Stage;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MetricType {
    Counter,
    /// This is a counter of seconds, with their fractions.
    Seconds,
    Gauge,
    Histogram,
}

#[derive(Debug, Clone, Copy)]
pub struct Metric {
    pub kind: MetricType,
    pub name: &'static str,
    pub labels: &'static [&'static str],
    pub help: &'static str,
}

/// Declares a constant for each metric, and the list [`ALL`].
macro_rules! metrics {
    ($($constant:ident: $kind:ident $name:literal [$($label:ident),*] $help:literal;)+) => {
        $(pub const $constant: Metric = Metric {
            kind: MetricType::$kind,
            name: $name,
            labels: &[$(stringify!($label)),*],
            help: $help,
        };)+
        pub const ALL: &[Metric] = &[$($constant),+];
    };
}

metrics! {
    LAG: Histogram "walsoak_lag_seconds" [load]
        "From a commit's time on the publisher until it is received.";
    PUBLISHER: Histogram "walsoak_publisher_seconds" [load]
        "From a commit's time until the walsender sends it.";
    TRANSIT: Histogram "walsoak_transit_seconds" [load]
        "From the walsender sending a commit until it is received.";
    COMMIT: Histogram "walsoak_commit_seconds" [load]
        "From a writer sending a transaction until it is acknowledged.";
    SCHEDULE_DELAY: Histogram "walsoak_schedule_delay_seconds" [load]
        "From a transaction's due time until it is sent.";
    END_TO_END: Histogram "walsoak_end_to_end_seconds" [load]
        "From a transaction's due time until its commit is received.";
    SUBSCRIBER: Histogram "walsoak_subscriber_seconds" [load]
        "From a commit's time on the publisher until it is visible on the subscriber.";
    CONSUMER_LAG: Histogram "walsoak_consumer_lag_seconds" [consumer, kind]
        "From a commit's time on the publisher until a consumer has it.";
    CONSUMER_BEHIND: Gauge "walsoak_consumer_behind_seconds" [consumer, kind]
        "How long ago the publisher passed a consumer's position. Absent while unknown.";
    CONSUMER_SUBJECT: Gauge "walsoak_consumer_subject" [consumer, kind]
        "1 for a consumer that the user named, and 0 for a reader of walsoak's own.";
    CONSUMER_UP: Gauge "walsoak_consumer_up" [consumer, kind]
        "1 while a consumer is connected to the publisher, or a pipeline runs.";
    CONSUMER_RETAINED: Gauge "walsoak_consumer_retained_bytes" [consumer, kind]
        "WAL that a consumer's slot retains.";
    CONSUMER_SPILL_BYTES: Counter "walsoak_consumer_spill_bytes_total" [consumer, kind]
        "Decoded changes that a consumer's walsender spilled to disk.";
    CONSUMER_TRANSACTIONS: Counter "walsoak_consumer_transactions_total" [consumer, kind]
        "Committed transactions that a reader has received, or that have come out of a pipeline.";
    CONSUMER_FINDINGS: Counter "walsoak_consumer_findings_total" [consumer, kind, finding]
        "Transactions that did not reach a reader, or come out of a pipeline, as they were written.";
    CONSUMER_WAIT: Seconds "walsoak_consumer_wait_seconds_total" [consumer, process, wait]
        "Time that a subject's walsender and workers spent in each wait, as sampling found it.";
    CONSUMER_APPLY: Seconds "walsoak_consumer_apply_seconds_total" [consumer, table]
        "Sampled time that a subscription's workers spent on the first 100 tables, and on (other).";
    CONSUMER_ENABLED: Gauge "walsoak_consumer_enabled" [consumer]
        "1 while a subscription is enabled.";
    CONSUMER_TABLES: Gauge "walsoak_consumer_tables" [consumer, state]
        "Published tables that a subscription has in each state.";
    CONSUMER_ERRORS: Counter "walsoak_consumer_errors_total" [consumer, type]
        "Errors of a subscription's workers during the run, from PostgreSQL 15 on.";
    CONSUMER_CONFLICTS: Counter "walsoak_consumer_conflicts_total" [consumer, type]
        "Conflicts of a subscription during the run, from PostgreSQL 18 on.";
    CONSUMER_CONFLICTS_ON_SERVER: Gauge "walsoak_consumer_conflicts_on_server" [consumer]
        "All the conflicts of a subscription that its server has counted, from PostgreSQL 18 on.";
    COPY_TABLES: Gauge "walsoak_consumer_copy_tables" [consumer]
        "Tables of a subscription's initial copy.";
    COPY_TABLES_DONE: Gauge "walsoak_consumer_copy_tables_done" [consumer]
        "Tables that a subscription's initial copy has finished.";
    COPY_BYTES: Counter "walsoak_consumer_copy_bytes_total" [consumer]
        "What a subscription's initial copy was seen to copy during the run.";
    COPY_LEFT: Gauge "walsoak_consumer_copy_left_seconds" [consumer]
        "An estimate of the time that an initial copy still needs. Absent while unknown.";
    PIPELINE_LINES: Counter "walsoak_pipeline_lines_total" []
        "Lines that a pipeline has printed.";
    PIPELINE_CRLF_LINES: Counter "walsoak_pipeline_crlf_lines_total" []
        "Lines of a pipeline that ended in CRLF.";
    PIPELINE_BYTES: Counter "walsoak_pipeline_bytes_total" []
        "Bytes that a pipeline has printed.";
    PIPELINE_ROWS: Counter "walsoak_pipeline_rows_total" []
        "Rows of the load that have come out of a pipeline, each counted once.";
    PIPELINE_REPEATED_ROWS: Counter "walsoak_pipeline_repeated_rows_total" []
        "Rows that came out of a pipeline again, counted each time.";
    PIPELINE_REPEATED: Counter "walsoak_pipeline_repeated_transactions_total" []
        "Transactions of which a row came out of a pipeline more than once.";
    PIPELINE_OVERTAKEN: Gauge "walsoak_pipeline_overtaken_transactions" []
        "Transactions that have yet to come out of a pipeline, although much later ones have.";
    PIPELINE_PASSED_OVER: Counter "walsoak_pipeline_passed_over_total" [kind]
        "What a pipeline has printed beside the rows of the load.";
    REHEARSAL_PHASE: Gauge "walsoak_rehearsal_phase" [phase]
        "1 for the phase that a rehearsal is in.";
    REHEARSAL_COPY: Gauge "walsoak_rehearsal_copy_seconds" []
        "How long a rehearsal's initial copy has taken.";
    REHEARSAL_RETAINED: Gauge "walsoak_rehearsal_peak_retained_bytes" []
        "The most WAL that a slot of a rehearsal's subscription has retained.";
    REHEARSAL_HEADROOM: Gauge "walsoak_rehearsal_headroom_ratio" []
        "How many times the traffic a rehearsal's subscription applies. Absent until measured.";
    REHEARSAL_DIFF: Gauge "walsoak_rehearsal_diff_rows" [kind]
        "Rows that a rehearsal's diff has read, or found missing, extra, changed or undecided.";

    SUBSCRIBER_UP: Gauge "walsoak_subscriber_up" []
        "1 while the subscription's apply worker runs.";
    SUBSCRIBER_BEHIND: Gauge "walsoak_subscriber_behind_seconds" []
        "How long ago the publisher passed what the subscriber has applied.";
    SUBSCRIBER_ERRORS: Counter "walsoak_subscriber_apply_errors_total" []
        "Errors of the apply worker, from PostgreSQL 15 on.";
    BEHIND_SECONDS: Gauge "walsoak_behind_seconds" []
        "How long ago the publisher passed the reader's position. Absent while unknown.";
    BEHIND_BYTES: Gauge "walsoak_behind_bytes" []
        "WAL between the reader's position and the publisher's. Absent while unknown.";
    RETAINED: Gauge "walsoak_retained_bytes" []
        "WAL that walsoak's own slot retains.";
    RETAINED_LIMIT: Gauge "walsoak_max_retained_bytes" []
        "The growth in retained WAL at which the run stops.";
    SPILL_BYTES: Counter "walsoak_spill_bytes_total" []
        "Decoded changes that walsoak's walsender spilled to disk.";
    SPILL_TRANSACTIONS: Counter "walsoak_spill_transactions_total" []
        "Transactions that walsoak's walsender spilled to disk.";
    PUBLISHER_UP: Gauge "walsoak_publisher_up" []
        "1 while polling the publisher works.";
    PUBLISHER_TIMELINE: Gauge "walsoak_publisher_timeline" []
        "The timeline on which the publisher was last seen. Absent for a standby.";
    FAILOVER_GAP: Gauge "walsoak_failover_longest_gap_seconds" []
        "The longest time for which a failover has left the run without a primary.";
    LOST_COMMITS: Counter "walsoak_lost_commits_total" []
        "Acknowledged commits of the load that a new primary lacks.";
    STREAM_UP: Gauge "walsoak_stream_up" []
        "1 while the replication stream is connected.";
    LOAD_TRANSACTIONS: Counter "walsoak_load_transactions_total" [load, outcome]
        "Transactions that the writers ended or skipped.";
    LOAD_ROWS: Counter "walsoak_load_rows_total" [load]
        "Rows that the writers changed in committed transactions.";
    LOAD_TARGET: Gauge "walsoak_load_target_rate" [load]
        "Transactions a second that the load is to send now.";
    STREAM_TRANSACTIONS: Counter "walsoak_stream_transactions_total"
        [load, outcome, streamed, prepared]
        "Transactions received.";
    STREAM_ROWS: Counter "walsoak_stream_rows_total" [load, op]
        "Changes received, counted when their transaction commits.";
    STREAM_ABORTED_ROWS: Counter "walsoak_stream_aborted_rows_total" [load]
        "Rows received and then rolled back.";
    STREAM_BYTES: Counter "walsoak_stream_bytes_total" []
        "pgoutput messages received.";
    TABLE_ROWS: Counter "walsoak_table_rows_total" [table, op]
        "Committed changes received, for the first 100 tables and for (other).";
    FINDINGS: Counter "walsoak_verify_findings_total" [kind]
        "Transactions that did not arrive as they were written.";
    EVENTS: Counter "walsoak_events_total" [kind]
        "Injected faults, lost connections, gaps, failovers, and changes to slots and the clock.";
    SLOT_BEHIND_SECONDS: Gauge "walsoak_slot_behind_seconds" [slot]
        "How long ago the publisher passed another slot's confirmed position.";
    SLOT_BEHIND_BYTES: Gauge "walsoak_slot_behind_bytes" [slot]
        "WAL between another slot's confirmed position and the publisher's.";
    SLOT_AT_LEAST: Gauge "walsoak_slot_behind_at_least" [slot]
        "1 while the slot's position is older than walsoak's first poll, so that its seconds are a \
         lower bound.";
    SLOT_RETAINED: Gauge "walsoak_slot_retained_bytes" [slot, type]
        "WAL that another slot retains. Only a physical slot has a type.";
    SLOT_PERSISTENT: Gauge "walsoak_slot_persistent" [slot, type]
        "1 for another slot that is meant to stay, and 0 for one that goes by itself.";
    SLOT_SAFE_WAL: Gauge "walsoak_slot_safe_wal_bytes" [slot]
        "WAL that can be written before max_slot_wal_keep_size lets another slot be invalidated.";
    SLOT_INVALIDATION: Gauge "walsoak_slot_invalidation_seconds" [slot]
        "When that will be used up, at the rate of the last 2 min. Absent while it does not shrink.";
    SLOT_CATALOG_XMIN_AGE: Gauge "walsoak_slot_catalog_xmin_age" [slot]
        "The age of another slot's catalog_xmin, in transactions.";
    SLOT_HELD: Gauge "walsoak_slot_held_by_transaction" [slot]
        "1 while an open transaction is seen to keep another slot from letting go of WAL.";
    PHYSICAL_SLOT_STATE: Gauge "walsoak_physical_slot_state" [slot, state]
        "1 for the state that a physical slot is in.";
    SLOT_STATE: Gauge "walsoak_slot_state" [slot, state]
        "1 for the state that another slot is in.";
    SLOT_DRAIN: Gauge "walsoak_slot_drain_bytes_per_second" [slot]
        "How fast another slot's position moved in the last 30 s.";
    SLOT_CATCH_UP: Gauge "walsoak_slot_catch_up_seconds" [slot]
        "When another slot will have caught up. Absent while it is not gaining.";
    SLOT_SPILL_BYTES: Counter "walsoak_slot_spill_bytes_total" [slot]
        "Decoded changes spilled to disk for another slot.";
    SLOT_SPILL_TRANSACTIONS: Counter "walsoak_slot_spill_transactions_total" [slot]
        "Transactions spilled to disk for another slot.";
    SLOT_STREAM_BYTES: Counter "walsoak_slot_stream_bytes_total" [slot]
        "Decoded changes streamed to another slot's consumer.";
    SLOT_STREAM_TRANSACTIONS: Counter "walsoak_slot_stream_transactions_total" [slot]
        "Transactions streamed to another slot's consumer.";
    CLOCK_OFFSET: Gauge "walsoak_clock_offset_seconds" []
        "The server's clock minus walsoak's.";
    CLOCK_UNCERTAINTY: Gauge "walsoak_clock_uncertainty_seconds" []
        "How far lag and transit can be off because of the clocks.";
    CPU: Gauge "walsoak_cpu_cores" []
        "Cores that walsoak used in the last half second.";
    RESIDENT: Gauge "process_resident_memory_bytes" []
        "Resident memory of walsoak.";
}

pub fn of_stage(stage: Stage) -> Metric {
    match stage {
        Stage::Lag => LAG,
        Stage::Publisher => PUBLISHER,
        Stage::Transit => TRANSIT,
        Stage::Commit => COMMIT,
        Stage::ScheduleDelay => SCHEDULE_DELAY,
        Stage::EndToEnd => END_TO_END,
        Stage::Subscriber => SUBSCRIBER,
    }
}

/// The bounds of every histogram, in seconds, from 100 µs to an hour.
pub const BUCKETS: [f64; 24] = [
    0.0001, 0.000_25, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 2.5,
    5.0, 10.0, 20.0, 30.0, 60.0, 120.0, 300.0, 600.0, 1800.0, 3600.0,
];

#[cfg(test)]
mod tests {
    #[test]
    fn the_manual_lists_every_metric() {
        let manual = include_str!("../../docs/metrics.md");
        let missing: Vec<&str> = super::ALL
            .iter()
            .map(|metric| metric.name)
            .filter(|name| !manual.contains(&format!("`{name}`")))
            .collect();
        assert_eq!(missing, [""; 0]);
    }
}
