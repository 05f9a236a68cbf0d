//! Copies what only a subject has: where its time went, and the state of a subscription.

use strum::VariantArray;

use super::catalogue as metric;
use super::registry::Registry;
use crate::measure::ConsumerSnapshot;
use crate::model::{CopyReport, SubscriptionReport, TableState, WaitReport};

pub fn publish(registry: &mut Registry, consumer: &ConsumerSnapshot) {
    let name = consumer.id.name.as_str();
    if let Some(waits) = &consumer.status.waits {
        publish_waits(registry, name, waits);
    }
    if let Some(subscription) = &consumer.status.subscription {
        publish_subscription(registry, name, subscription);
    }
}

/// The report bounds the waits and the tables that it names, and so the labels.
fn publish_waits(registry: &mut Registry, consumer: &str, waits: &WaitReport) {
    for time in &waits.by_wait {
        let labels = [consumer, &time.process.to_string(), &time.wait];
        registry.count_seconds(metric::CONSUMER_WAIT, &labels, time.seconds);
    }
    for (table, seconds) in &waits.by_table {
        registry.count_seconds(metric::CONSUMER_APPLY, &[consumer, table], *seconds);
    }
}

fn publish_subscription(registry: &mut Registry, consumer: &str, report: &SubscriptionReport) {
    let enabled = f64::from(report.enabled);
    registry.set(metric::CONSUMER_ENABLED, &[consumer], enabled);
    if report.table_count() > 0 {
        for &state in TableState::VARIANTS {
            let count = report.tables_in(state) as f64;
            let labels = [consumer, &state.to_string()];
            registry.set(metric::CONSUMER_TABLES, &labels, count);
        }
    }
    if let Some(errors) = &report.errors {
        registry.count(metric::CONSUMER_ERRORS, &[consumer, "apply"], errors.apply);
        registry.count(metric::CONSUMER_ERRORS, &[consumer, "sync"], errors.sync);
        for (kind, count) in &errors.conflicts {
            registry.count(metric::CONSUMER_CONFLICTS, &[consumer, kind], *count);
        }
    }
    let conflicts = report.conflicts_on_server.map(|count| count as f64);
    registry.set(metric::CONSUMER_CONFLICTS_ON_SERVER, &[consumer], conflicts);
    if let Some(copy) = &report.copy {
        publish_copy(registry, consumer, copy);
    }
}

fn publish_copy(registry: &mut Registry, consumer: &str, copy: &CopyReport) {
    let labels = &[consumer];
    registry.set(metric::COPY_TABLES, labels, copy.tables as f64);
    registry.set(metric::COPY_TABLES_DONE, labels, copy.tables_done as f64);
    registry.count(metric::COPY_BYTES, labels, copy.bytes);
    registry.set(metric::COPY_LEFT, labels, copy.seconds_left);
}

#[cfg(test)]
mod tests {
    use metrics_exporter_prometheus::PrometheusBuilder;

    use super::*;
    use crate::measure::Snapshot;
    use crate::metrics::registry::render;
    use crate::model::ConsumerId;

    #[test]
    fn seconds_are_a_counter_with_fractions_that_never_falls() {
        let recorder = PrometheusBuilder::new().build_recorder();
        let handle = recorder.handle();
        let mut registry = Registry::new(recorder);
        let mut run = Snapshot::for_test(
            "[[load]]\nname = 'l'\nrate = 10",
            &[ConsumerId::slot("cdc")],
        );
        let consumer = &mut run.consumers[0];
        for (begins_run, seconds, shown) in
            [(false, 1.25, 1.25), (false, 1.0, 1.25), (true, 0.5, 1.75)]
        {
            if begins_run {
                registry.begin_run();
            }
            let waits = consumer.status.waits.get_or_insert_default();
            waits.by_table.insert("a\"b\\\n".into(), seconds);
            publish(&mut registry, consumer);
            let expected = format!(
                "# TYPE walsoak_consumer_apply_seconds_total counter\n\
                 walsoak_consumer_apply_seconds_total{{consumer=\"cdc\",table={}}} {shown}\n",
                r#""a\"b\\\n""#
            );
            let text = render(&handle);
            assert!(text.contains(&expected), "{text}");
        }
    }
}
