# Every expression ends in its threshold: change those to suit your service.
#
# While walsoak restarts its series are absent, and afterwards it needs up to 2 min to know again how
# far behind a consumer is. keep_firing_for, which needs Prometheus 2.42, bridges that. An alert about
# an event looks back over a window, since a new walsoak counts from 0.
groups:
  - name: walsoak
    rules:
      - alert: WalsoakFindings
        expr: max_over_time(walsoak_consumer_findings_total[1d]) > 0
        labels: { severity: critical, kind: "{{ $labels.finding }}" }
        annotations:
          summary: >-
            {{ if eq $labels.kind "pipeline" }}The pipeline has{{ else }}{{ $labels.consumer }} found{{ end }}
            {{ $value }} {{ $labels.finding }} transaction(s). The run file has examples.
      - alert: WalsoakGap
        expr: increase(walsoak_events_total{kind="gap"}[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The slot was lost with its connection, so the run cannot pass. --durable-slot avoids that.
      - alert: WalsoakGone
        expr: up{job="walsoak"} == 0
        for: 1m
        labels: { severity: warning }
        annotations:
          summary: walsoak does not answer. If the run has ended, its output says why.
      - alert: WalsoakPublisherDown
        expr: walsoak_publisher_up == 0
        for: 1m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: The publisher cannot be polled, so nobody knows how far behind its consumers are.
      - alert: WalsoakStreamDown
        expr: walsoak_consumer_up{kind="reader"} == 0
        for: 1m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: The replication stream of {{ $labels.consumer }} is not connected.
      - alert: WalsoakBehind
        expr: walsoak_consumer_behind_seconds{kind="reader"} > 30
        for: 2m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.consumer }} is {{ $value | humanizeDuration }} behind the publisher."
      - alert: WalsoakLagHigh
        expr: histogram_quantile(0.99, rate(walsoak_lag_seconds_bucket[2m])) > 5
        for: 5m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: The p99 lag of load {{ $labels.load }} is about {{ $value | humanizeDuration }}.
      - alert: WalsoakLoadSkipped
        expr: rate(walsoak_load_transactions_total{outcome="skipped"}[2m]) > 0
        for: 3m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: Load {{ $labels.load }} cannot hold its rate, so the lag is that of a lighter load.
      - alert: WalsoakRetainedWal
        expr: >-
          walsoak_consumer_retained_bytes{kind="reader"}
          / ignoring (consumer, kind) group_left () walsoak_max_retained_bytes > 0.5
        for: 1m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            The slot of {{ $labels.consumer }} retains {{ $value | humanizePercentage }} of --max-retained-wal,
            which stops the run.
      # A transaction is missing only once the run has ended. Until then, this is the sign of a loss.
      - alert: WalsoakPipelineOvertaken
        expr: walsoak_pipeline_overtaken_transactions > 0
        for: 2m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: >-
            {{ $value }} transaction(s) have not come out of the pipeline, although much later ones have.
            They are lost, or a partition trails.
      - alert: WalsoakPipelineBehind
        expr: walsoak_consumer_behind_seconds{kind="pipeline"} > 30
        for: 2m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: The pipeline is {{ $value | humanizeDuration }} behind the publisher.
      - alert: WalsoakPipelineLagHigh
        expr: histogram_quantile(0.99, rate(walsoak_consumer_lag_seconds_bucket{kind="pipeline"}[2m])) > 5
        for: 5m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: The p99 lag of the pipeline is about {{ $value | humanizeDuration }}.
      - alert: WalsoakSubscriberDown
        expr: walsoak_subscriber_up == 0
        for: 1m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: The subscriber's apply worker is not running. Its log says why.
      - alert: WalsoakSubscriberBehind
        expr: walsoak_subscriber_behind_seconds > 30
        for: 2m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: The subscriber is {{ $value | humanizeDuration }} behind the publisher.
      # While its position stands still, a subscription falls behind by a second each second.
      - alert: WalsoakSubscriptionStuck
        expr: deriv(walsoak_consumer_behind_seconds{kind="subscription"}[2m]) > 0.95
        for: 3m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: The subscription applies next to nothing. Look at its waits and its errors.
      - alert: WalsoakSubscriptionErrors
        expr: increase(walsoak_consumer_errors_total[5m]) > 0
        labels: { severity: warning }
        annotations:
          summary: The subscription has new {{ $labels.type }} errors. The subscriber's log has their text.
      - alert: WalsoakTablesAbsent
        expr: walsoak_consumer_tables{state="absent"} > 0
        for: 5m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: >-
            The subscription lacks {{ $value }} of the published tables.
            ALTER SUBSCRIPTION ... REFRESH PUBLICATION adds them.
      - alert: WalsoakTablesNotReady
        expr: sum without (state) (walsoak_consumer_tables{state!~"ready|absent"}) > 0
        for: 30m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: The initial copy has yet to finish {{ $value }} of the tables.
      - alert: WalsoakSlotBehind
        expr: walsoak_slot_behind_seconds > 60
        for: 5m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: The consumer of slot {{ $labels.slot }} is at least {{ $value | humanizeDuration }} behind.
      - alert: WalsoakSlotInvalidated
        expr: walsoak_slot_state{state="invalidated"} == 1
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: Slot {{ $labels.slot }} is invalidated. Its consumer needs a new slot and a new copy.
      - alert: WalsoakPhysicalSlotInvalidated
        expr: walsoak_physical_slot_state{state="invalidated"} == 1
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: Physical slot {{ $labels.slot }} is invalidated.
          description: Give its standby the missing WAL from an archive, or a new base backup. Then make the slot again.
      - alert: WalsoakSlotRetainsWal
        expr: walsoak_slot_retained_bytes > 10737418240 # 10 GiB
        for: 5m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: Slot {{ $labels.slot }} retains {{ $value | humanize1024 }}B of WAL.
          description: >-
            Let its consumer catch up, or drop the slot if it is unused. If a transaction holds it back,
            walsoak watch names the one to end.
      - alert: WalsoakSlotNearInvalidation
        expr: walsoak_slot_invalidation_seconds < 3600
        for: 2m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: At this rate, slot {{ $labels.slot }} can be invalidated in {{ $value | humanizeDuration }}.
          description: If the disk has room, raise max_slot_wal_keep_size and reload. Then let its consumer catch up.
      - alert: WalsoakSlotInactive
        expr: (walsoak_slot_state{state="inactive"} or walsoak_physical_slot_state{state="inactive"}) == 1
        for: 15m
        keep_firing_for: 5m
        labels: { severity: warning }
        annotations:
          summary: Nothing is connected to slot {{ $labels.slot }}.
          description: Start its consumer or standby. If that is gone for good, run pg_drop_replication_slot.
      # Prometheus remembers the slot, which a new walsoak has never seen.
      - alert: WalsoakSlotVanished
        expr: >-
          (max_over_time(walsoak_slot_persistent[1d]) == 1 unless walsoak_slot_persistent)
          and ignoring (slot, type) walsoak_publisher_up == 1
        for: 1m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: Slot {{ $labels.slot }} was dropped, or did not survive a failover.
          description: >-
            Its consumer needs a new slot, and a new copy of what it has missed. If you dropped the slot on
            purpose, silence this for a day.
      - alert: WalsoakSubscriptionStopped
        expr: walsoak_consumer_enabled == 0
        for: 1m
        keep_firing_for: 5m
        labels: { severity: critical }
        annotations:
          summary: Subscription {{ $labels.consumer }} is disabled, and its slot retains WAL.
          description: >-
            If disable_on_error stopped it, mend the error in the subscriber's log. Then run
            ALTER SUBSCRIPTION ... ENABLE.
      # The server's own count includes the conflicts that walsoak was not there for.
      - alert: WalsoakSubscriptionConflicts
        expr: >-
          last_over_time(walsoak_consumer_conflicts_on_server[1h])
          - min_over_time(walsoak_consumer_conflicts_on_server[1h]) > 0
        labels: { severity: warning }
        annotations:
          summary: Subscription {{ $labels.consumer }} has had {{ $value }} conflict(s) in the last hour.
          description: >-
            The subscriber's log names the rows. Mend them, stop whatever else writes to those tables, and
            compare them with walsoak diff.
      # The timeline is the server's own count, so this includes a failover that walsoak was not there for.
      - alert: WalsoakFailover
        expr: last_over_time(walsoak_publisher_timeline[1h]) > min_over_time(walsoak_publisher_timeline[1h])
        labels: { severity: warning }
        annotations:
          summary: The publisher has failed over to timeline {{ $value }} in the last hour.
          description: >-
            See that each slot is there and active. Compare each subscriber with walsoak diff, since it may hold
            commits that the new primary lacks.
