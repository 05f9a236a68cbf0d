# promtool test rules grafana/prometheus/alerts.test.yml
# Samples are a minute apart. Each alert has a series that fires it, and one that comes close.
rule_files: [alerts.yml]
tests:
  - name: findings, gaps and invalidated slots fire at once
    interval: 1m
    input_series:
      - { series: 'walsoak_consumer_findings_total{consumer="reader",kind="reader",finding="missing"}', values: 0 3 }
      - { series: 'walsoak_consumer_findings_total{consumer="reader",kind="reader",finding="corrupt"}', values: 0 0 }
      - { series: 'walsoak_consumer_findings_total{consumer="reader-2",kind="reader",finding="missing"}', values: 0 0 }
      - { series: 'walsoak_consumer_findings_total{consumer="reader-2",kind="reader",finding="corrupt"}', values: 0 1 }
      - { series: 'walsoak_events_total{kind="gap"}', values: 0 1 }
      - { series: 'walsoak_events_total{kind="reconnect"}', values: 1 2 }
      - { series: 'walsoak_slot_state{slot="cdc",state="invalidated"}', values: 0 1 }
      - { series: 'walsoak_slot_state{slot="cdc",state="inactive"}', values: 1 0 }
    alert_rule_test:
      - { eval_time: 0m, alertname: WalsoakGap }
      - { eval_time: 0m, alertname: WalsoakSlotInvalidated }
      - eval_time: 1m
        alertname: WalsoakFindings
        exp_alerts:
          - exp_labels: { severity: critical, consumer: reader, kind: missing, finding: missing }
            exp_annotations: { summary: reader found 3 missing transaction(s). The run file has examples. }
          - exp_labels: { severity: critical, consumer: reader-2, kind: corrupt, finding: corrupt }
            exp_annotations: { summary: reader-2 found 1 corrupt transaction(s). The run file has examples. }
      - eval_time: 1m
        alertname: WalsoakGap
        exp_alerts:
          - exp_labels: { severity: warning, kind: gap }
            exp_annotations:
              summary: The slot was lost with its connection, so the run cannot pass. --durable-slot avoids that.
      - eval_time: 1m
        alertname: WalsoakSlotInvalidated
        exp_alerts:
          - exp_labels: { severity: critical, slot: cdc, state: invalidated }
            exp_annotations: { summary: Slot cdc is invalidated. Its consumer needs a new slot and a new copy. }

  - name: an outage fires and a blip does not
    interval: 1m
    input_series:
      - { series: 'up{job="walsoak",instance="outage"}', values: 1 0 0 }
      - { series: 'up{job="walsoak",instance="blip"}', values: 1 1 0 }
      - { series: 'up{job="other"}', values: 0 0 0 }
      - { series: 'walsoak_publisher_up{instance="outage"}', values: 1 0 0 }
      - { series: 'walsoak_publisher_up{instance="blip"}', values: 1 1 0 }
      - { series: 'walsoak_consumer_up{instance="outage",consumer="reader",kind="reader"}', values: 1 0 0 }
      - { series: 'walsoak_consumer_up{instance="outage",consumer="reader-2",kind="reader"}', values: 1 1 1 }
      - { series: 'walsoak_consumer_up{instance="outage",consumer="reader-3",kind="reader"}', values: 1 0 0 }
      - { series: 'walsoak_consumer_up{instance="outage",consumer="subscription",kind="subscription"}', values: 1 0 0 }
      - { series: 'walsoak_consumer_up{instance="blip",consumer="reader",kind="reader"}', values: 1 1 0 }
      - { series: 'walsoak_subscriber_up{instance="outage"}', values: 1 0 0 }
      - { series: 'walsoak_subscriber_up{instance="blip"}', values: 1 1 0 }
    alert_rule_test:
      - eval_time: 2m
        alertname: WalsoakSubscriberDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: outage }
            exp_annotations: { summary: The subscriber's apply worker is not running. Its log says why. }
      - eval_time: 2m
        alertname: WalsoakGone
        exp_alerts:
          - exp_labels: { severity: warning, job: walsoak, instance: outage }
            exp_annotations: { summary: "walsoak does not answer. If the run has ended, its output says why." }
      - eval_time: 2m
        alertname: WalsoakPublisherDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: outage }
            exp_annotations:
              summary: The publisher cannot be polled, so nobody knows how far behind its consumers are.
      - eval_time: 2m
        alertname: WalsoakStreamDown
        exp_alerts:
          - exp_labels: { severity: critical, instance: outage, consumer: reader, kind: reader }
            exp_annotations: { summary: The replication stream of reader is not connected. }
          - exp_labels: { severity: critical, instance: outage, consumer: reader-3, kind: reader }
            exp_annotations: { summary: The replication stream of reader-3 is not connected. }

  - name: a stall fires, though it leaves no lag sample, and a spike does not
    interval: 1m
    input_series:
      - { series: 'walsoak_consumer_behind_seconds{instance="stall",consumer="reader",kind="reader"}', values: 0+60x6 }
      - { series: 'walsoak_consumer_behind_seconds{instance="stall",consumer="reader-2",kind="reader"}', values: 0+0x6 }
      - { series: 'walsoak_consumer_behind_seconds{instance="stall",consumer="reader-3",kind="reader"}', values: 0+30x6 }
      - { series: 'walsoak_consumer_behind_seconds{instance="stall",consumer="subscription",kind="subscription"}', values: 0+60x6 }
      - { series: 'walsoak_consumer_behind_seconds{instance="spike",consumer="reader",kind="reader"}', values: 0 0 0 0 0 40 100 }
      - { series: 'walsoak_subscriber_behind_seconds{instance="stall"}', values: 0+60x6 }
      - { series: 'walsoak_subscriber_behind_seconds{instance="spike"}', values: 0 0 0 0 0 40 100 }
      - { series: 'walsoak_lag_seconds_bucket{le="10"}', values: 7+0x6 }
      - { series: 'walsoak_lag_seconds_bucket{le="+Inf"}', values: 7+0x6 }
      - { series: 'walsoak_slot_behind_seconds{slot="stall"}', values: 30+60x6 }
      - { series: 'walsoak_slot_behind_seconds{slot="spike"}', values: 9 9 9 9 9 70 130 }
      - { series: 'walsoak_consumer_retained_bytes{instance="stall",consumer="reader",kind="reader"}', values: 0+125x6 }
      - { series: 'walsoak_consumer_retained_bytes{instance="stall",consumer="reader-2",kind="reader"}', values: 100+0x6 }
      - { series: 'walsoak_consumer_retained_bytes{instance="stall",consumer="reader-3",kind="reader"}', values: 0+110x6 }
      - { series: 'walsoak_consumer_retained_bytes{instance="stall",consumer="cdc",kind="slot"}', values: 900+0x6 }
      - { series: 'walsoak_consumer_retained_bytes{instance="spike",consumer="reader",kind="reader"}', values: 500+0x5 900 }
      - { series: 'walsoak_max_retained_bytes{instance="stall"}', values: 1000+0x6 }
      - { series: 'walsoak_max_retained_bytes{instance="spike"}', values: 1000+0x6 }
    alert_rule_test:
      - { eval_time: 6m, alertname: WalsoakLagHigh }
      - eval_time: 6m
        alertname: WalsoakBehind
        exp_alerts:
          - exp_labels: { severity: warning, instance: stall, consumer: reader, kind: reader }
            exp_annotations: { summary: reader is 6m 0s behind the publisher. }
          - exp_labels: { severity: warning, instance: stall, consumer: reader-3, kind: reader }
            exp_annotations: { summary: reader-3 is 3m 0s behind the publisher. }
      - eval_time: 6m
        alertname: WalsoakSubscriberBehind
        exp_alerts:
          - exp_labels: { severity: warning, instance: stall }
            exp_annotations: { summary: The subscriber is 6m 0s behind the publisher. }
      - eval_time: 6m
        alertname: WalsoakSlotBehind
        exp_alerts:
          - exp_labels: { severity: warning, slot: stall }
            exp_annotations: { summary: The consumer of slot stall is at least 6m 30s behind. }
      - eval_time: 6m
        alertname: WalsoakRetainedWal
        exp_alerts:
          - exp_labels: { severity: warning, instance: stall, consumer: reader, kind: reader }
            exp_annotations: { summary: "The slot of reader retains 75% of --max-retained-wal, which stops the run." }
          - exp_labels: { severity: warning, instance: stall, consumer: reader-3, kind: reader }
            exp_annotations: { summary: "The slot of reader-3 retains 66% of --max-retained-wal, which stops the run." }

  - name: each load is judged by itself
    interval: 1m
    input_series:
      - { series: 'walsoak_lag_seconds_bucket{load="batch",le="5"}', values: 0+0x8 }
      - { series: 'walsoak_lag_seconds_bucket{load="batch",le="10"}', values: 0+6x8 }
      - { series: 'walsoak_lag_seconds_bucket{load="batch",le="+Inf"}', values: 0+6x8 }
      - { series: 'walsoak_lag_seconds_bucket{load="small",le="5"}', values: 0+9950x8 }
      - { series: 'walsoak_lag_seconds_bucket{load="small",le="10"}', values: 0+10000x8 }
      - { series: 'walsoak_lag_seconds_bucket{load="small",le="+Inf"}', values: 0+10000x8 }
      - { series: 'walsoak_load_transactions_total{load="batch",outcome="skipped"}', values: 0+1x8 }
      - { series: 'walsoak_load_transactions_total{load="small",outcome="skipped"}', values: 0+0x6 50 50 }
      - { series: 'walsoak_load_transactions_total{load="small",outcome="committed"}', values: 0+10000x8 }
    alert_rule_test:
      - eval_time: 8m
        alertname: WalsoakLagHigh
        exp_alerts:
          - exp_labels: { severity: warning, load: batch }
            exp_annotations: { summary: The p99 lag of load batch is about 9.95s. }
      - eval_time: 8m
        alertname: WalsoakLoadSkipped
        exp_alerts:
          - exp_labels: { severity: warning, load: batch, outcome: skipped }
            exp_annotations: { summary: "Load batch cannot hold its rate, so the lag is that of a lighter load." }

  - name: a subscription that stands still is stuck, and one that is slow or far behind is not
    interval: 1m
    input_series:
      - { series: 'walsoak_consumer_behind_seconds{instance="stuck",kind="subscription"}', values: 0+60x8 }
      - { series: 'walsoak_consumer_behind_seconds{instance="stuck",kind="reader"}', values: 0+60x8 }
      - { series: 'walsoak_consumer_behind_seconds{instance="slow",kind="subscription"}', values: 0+45x8 }
      - { series: 'walsoak_consumer_behind_seconds{instance="far",kind="subscription"}', values: 900+0x8 }
      - { series: 'walsoak_consumer_behind_seconds{instance="brief",kind="subscription"}', values: 0+0x6 60 120 }
      - { series: 'walsoak_consumer_errors_total{instance="stuck",type="apply"}', values: 0+12x8 }
      - { series: 'walsoak_consumer_errors_total{instance="stuck",type="sync"}', values: 0 2+0x7 }
    alert_rule_test:
      - eval_time: 8m
        alertname: WalsoakSubscriptionStuck
        exp_alerts:
          - exp_labels: { severity: critical, instance: stuck, kind: subscription }
            exp_annotations: { summary: The subscription applies next to nothing. Look at its waits and its errors. }
      - eval_time: 8m
        alertname: WalsoakSubscriptionErrors
        exp_alerts:
          - exp_labels: { severity: warning, instance: stuck, type: apply }
            exp_annotations: { summary: The subscription has new apply errors. The subscriber's log has their text. }

  - name: tables that stay unready fire, even if their state changes, and a copy that ends does not
    interval: 1m
    input_series:
      - { series: 'walsoak_consumer_tables{instance="failing",state="waiting"}', values: 2+0x19 0+0x12 }
      - { series: 'walsoak_consumer_tables{instance="failing",state="copying"}', values: 0+0x19 2+0x12 }
      - { series: 'walsoak_consumer_tables{instance="done",state="copying"}', values: 2+0x28 0+0x3 }
      - { series: 'walsoak_consumer_tables{instance="done",state="ready"}', values: 5+0x32 }
      - { series: 'walsoak_consumer_tables{instance="done",state="absent"}', values: 0+0x29 1 1 1 }
      - { series: 'walsoak_consumer_tables{instance="forgotten",state="absent"}', values: 3+0x32 }
    alert_rule_test:
      - eval_time: 32m
        alertname: WalsoakTablesNotReady
        exp_alerts:
          - exp_labels: { severity: warning, instance: failing }
            exp_annotations: { summary: The initial copy has yet to finish 2 of the tables. }
      - eval_time: 32m
        alertname: WalsoakTablesAbsent
        exp_alerts:
          - exp_labels: { severity: warning, instance: forgotten, state: absent }
            exp_annotations:
              summary: The subscription lacks 3 of the published tables. ALTER SUBSCRIPTION ... REFRESH PUBLICATION adds them.

  - name: a pipeline's findings are its own, and a loss fires before the run has ended
    interval: 1m
    input_series:
      - { series: 'walsoak_consumer_findings_total{consumer="pipeline",kind="pipeline",finding="corrupt"}', values: 0 2+0x3 }
      - { series: 'walsoak_consumer_findings_total{consumer="pipeline",kind="pipeline",finding="missing"}', values: 0+0x4 }
      - { series: 'walsoak_pipeline_overtaken_transactions{instance="lost"}', values: 0 0 3 3 3 }
      - { series: 'walsoak_pipeline_overtaken_transactions{instance="late"}', values: 0 9 0 9 9 }
    alert_rule_test:
      - eval_time: 4m
        alertname: WalsoakFindings
        exp_alerts:
          - exp_labels: { severity: critical, consumer: pipeline, kind: corrupt, finding: corrupt }
            exp_annotations: { summary: The pipeline has 2 corrupt transaction(s). The run file has examples. }
      - eval_time: 4m
        alertname: WalsoakPipelineOvertaken
        exp_alerts:
          - exp_labels: { severity: critical, instance: lost }
            exp_annotations:
              summary: >-
                3 transaction(s) have not come out of the pipeline, although much later ones have.
                They are lost, or a partition trails.

  - name: a pipeline that stalls or stays slow fires, and one that restarts does not
    interval: 1m
    input_series:
      - { series: 'walsoak_consumer_behind_seconds{instance="stall",kind="pipeline"}', values: 0+60x8 }
      - { series: 'walsoak_consumer_behind_seconds{instance="stall",kind="reader"}', values: 0+60x8 }
      - { series: 'walsoak_consumer_behind_seconds{instance="restart",kind="pipeline"}', values: 0+0x6 40 100 }
      - { series: 'walsoak_consumer_lag_seconds_bucket{instance="slow",kind="pipeline",le="5"}', values: 0+0x8 }
      - { series: 'walsoak_consumer_lag_seconds_bucket{instance="slow",kind="pipeline",le="10"}', values: 0+6x8 }
      - { series: 'walsoak_consumer_lag_seconds_bucket{instance="slow",kind="pipeline",le="+Inf"}', values: 0+6x8 }
      - { series: 'walsoak_consumer_lag_seconds_bucket{instance="slow",kind="reader",le="10"}', values: 0+6x8 }
      - { series: 'walsoak_consumer_lag_seconds_bucket{instance="slow",kind="reader",le="+Inf"}', values: 0+6x8 }
      - { series: 'walsoak_consumer_lag_seconds_bucket{instance="restart",kind="pipeline",le="5"}', values: 0+6x6 36 36 }
      - { series: 'walsoak_consumer_lag_seconds_bucket{instance="restart",kind="pipeline",le="10"}', values: 0+6x8 }
      - { series: 'walsoak_consumer_lag_seconds_bucket{instance="restart",kind="pipeline",le="+Inf"}', values: 0+6x8 }
    alert_rule_test:
      - eval_time: 8m
        alertname: WalsoakPipelineBehind
        exp_alerts:
          - exp_labels: { severity: warning, instance: stall, kind: pipeline }
            exp_annotations: { summary: The pipeline is 8m 0s behind the publisher. }
      - eval_time: 8m
        alertname: WalsoakPipelineLagHigh
        exp_alerts:
          - exp_labels: { severity: warning, instance: slow, kind: pipeline }
            exp_annotations: { summary: The p99 lag of the pipeline is about 9.95s. }

  - name: a slot of either type fires when it retains too much, nears its end, or is left alone
    interval: 1m
    input_series:
      - { series: 'walsoak_slot_retained_bytes{slot="cdc"}', values: 12884901888+0x16 }
      - { series: 'walsoak_slot_retained_bytes{slot="standby",type="physical"}', values: 21474836480+0x16 }
      - { series: 'walsoak_slot_retained_bytes{slot="spike"}', values: 0+0x13 21474836480+0x2 }
      - { series: 'walsoak_slot_invalidation_seconds{slot="cdc"}', values: 1560-60x16 }
      - { series: 'walsoak_slot_invalidation_seconds{slot="standby"}', values: 4000+0x16 }
      - { series: 'walsoak_slot_invalidation_seconds{slot="spike"}', values: _x15 90 90 }
      - { series: 'walsoak_slot_state{slot="cdc",state="inactive"}', values: 1+0x16 }
      - { series: 'walsoak_slot_state{slot="spike",state="inactive"}', values: 0+0x3 1+0x12 }
      - { series: 'walsoak_physical_slot_state{slot="standby",state="inactive"}', values: 1+0x16 }
      - { series: 'walsoak_physical_slot_state{slot="standby",state="invalidated"}', values: 0+0x16 }
      - { series: 'walsoak_physical_slot_state{slot="lost",state="invalidated"}', values: 1+0x16 }
    alert_rule_test:
      - { eval_time: 16m, alertname: WalsoakSlotInvalidated }
      - { eval_time: 16m, alertname: WalsoakRetainedWal }
      - eval_time: 16m
        alertname: WalsoakPhysicalSlotInvalidated
        exp_alerts:
          - exp_labels: { severity: critical, slot: lost, state: invalidated }
            exp_annotations:
              summary: Physical slot lost is invalidated.
              description: Give its standby the missing WAL from an archive, or a new base backup. Then make the slot again.
      - eval_time: 16m
        alertname: WalsoakSlotRetainsWal
        exp_alerts:
          - exp_labels: { severity: warning, slot: cdc }
            exp_annotations:
              summary: Slot cdc retains 12GiB of WAL.
              description: &free_wal >-
                Let its consumer catch up, or drop the slot if it is unused. If a transaction holds it back,
                walsoak watch names the one to end.
          - exp_labels: { severity: warning, slot: standby, type: physical }
            exp_annotations: { summary: Slot standby retains 20GiB of WAL., description: *free_wal }
      - eval_time: 16m
        alertname: WalsoakSlotNearInvalidation
        exp_alerts:
          - exp_labels: { severity: critical, slot: cdc }
            exp_annotations:
              summary: At this rate, slot cdc can be invalidated in 10m 0s.
              description: If the disk has room, raise max_slot_wal_keep_size and reload. Then let its consumer catch up.
      - eval_time: 16m
        alertname: WalsoakSlotInactive
        exp_alerts:
          - exp_labels: { severity: warning, slot: cdc, state: inactive }
            exp_annotations:
              summary: Nothing is connected to slot cdc.
              description: &start_it Start its consumer or standby. If that is gone for good, run pg_drop_replication_slot.
          - exp_labels: { severity: warning, slot: standby, state: inactive }
            exp_annotations: { summary: Nothing is connected to slot standby., description: *start_it }

  - name: a slot has vanished only if it was meant to stay and the publisher answers, and for a day
    interval: 1m
    input_series:
      - { series: 'walsoak_publisher_up{instance="a"}', values: 1 1 stale _ 1+0x1500 }
      - { series: 'walsoak_slot_persistent{instance="a",slot="cdc",type="logical"}', values: 1 1 stale }
      - { series: 'walsoak_slot_persistent{instance="a",slot="stays",type="logical"}', values: 1 1 stale _ 1+0x1500 }
      - { series: 'walsoak_slot_persistent{instance="a",slot="backup",type="physical"}', values: 0 0 stale }
      - { series: 'walsoak_publisher_up{instance="down"}', values: 1 1 0+0x9 }
      - { series: 'walsoak_slot_persistent{instance="down",slot="cdc",type="logical"}', values: 1 1 stale }
    alert_rule_test:
      - { eval_time: 3m, alertname: WalsoakSlotVanished }
      - eval_time: 5m
        alertname: WalsoakSlotVanished
        exp_alerts: &vanished
          - exp_labels: { severity: critical, instance: a, slot: cdc, type: logical }
            exp_annotations:
              summary: Slot cdc was dropped, or did not survive a failover.
              description: >-
                Its consumer needs a new slot, and a new copy of what it has missed. If you dropped the slot on
                purpose, silence this for a day.
      - { eval_time: 23h, alertname: WalsoakSlotVanished, exp_alerts: *vanished }
      - { eval_time: 25h, alertname: WalsoakSlotVanished }

  - name: a disabled subscription fires, and so do conflicts, unless they are old or were reset
    interval: 1m
    input_series:
      - { series: 'walsoak_consumer_enabled{consumer="stopped"}', values: 1 0 0 0 0 }
      - { series: 'walsoak_consumer_enabled{consumer="brief"}', values: 1 0 1 1 0 }
      - { series: 'walsoak_consumer_conflicts_on_server{consumer="unseen"}', values: 5 5 stale _ 7+0x70 }
      - { series: 'walsoak_consumer_conflicts_on_server{consumer="old"}', values: 9+0x74 }
      - { series: 'walsoak_consumer_conflicts_on_server{consumer="reset"}', values: 9 9 0+0x72 }
    alert_rule_test:
      - eval_time: 4m
        alertname: WalsoakSubscriptionStopped
        exp_alerts:
          - exp_labels: { severity: critical, consumer: stopped }
            exp_annotations:
              summary: Subscription stopped is disabled, and its slot retains WAL.
              description: >-
                If disable_on_error stopped it, mend the error in the subscriber's log. Then run
                ALTER SUBSCRIPTION ... ENABLE.
      - eval_time: 4m
        alertname: WalsoakSubscriptionConflicts
        exp_alerts:
          - exp_labels: { severity: warning, consumer: unseen }
            exp_annotations:
              summary: Subscription unseen has had 2 conflict(s) in the last hour.
              description: >-
                The subscriber's log names the rows. Mend them, stop whatever else writes to those tables, and
                compare them with walsoak diff.
      - { eval_time: 65m, alertname: WalsoakSubscriptionConflicts }

  - name: a failover fires for an hour, even one that walsoak was not there for
    interval: 1m
    input_series:
      - { series: 'walsoak_publisher_timeline{instance="unseen"}', values: 3 3 stale _ 4+0x70 }
      - { series: 'walsoak_publisher_timeline{instance="old"}', values: 9+0x74 }
    alert_rule_test:
      - eval_time: 50m
        alertname: WalsoakFailover
        exp_alerts:
          - exp_labels: { severity: warning, instance: unseen }
            exp_annotations:
              summary: The publisher has failed over to timeline 4 in the last hour.
              description: >-
                See that each slot is there and active. Compare each subscriber with walsoak diff, since it may hold
                commits that the new primary lacks.
      - { eval_time: 65m, alertname: WalsoakFailover }

  - name: one old gap keeps no alert on, and an alert ends after its cause
    interval: 1m
    input_series:
      - { series: 'walsoak_events_total{kind="gap"}', values: 0 1+0x20 }
      - { series: 'walsoak_publisher_up', values: 0 0 1+0x19 }
    alert_rule_test:
      - { eval_time: 17m, alertname: WalsoakGap }
      - { eval_time: 8m, alertname: WalsoakPublisherDown }
