//! Times a rehearsal's initial copy, by when the polls see each table's synchronization worker.

use std::collections::{BTreeMap, HashMap};
use std::time::Instant;

use super::tables::SubscriptionRel;
use crate::model::{TableState, TimedCopy, TimedTable};
use crate::server::SyncWorker;

const MAX_REPORTED_TABLES: usize = 1000;

#[derive(Default)]
struct Times {
    name: String,
    /// These are the first and the last poll that saw a worker for it.
    seen: Option<(Instant, Instant)>,
    /// This is the first look that found it ready.
    ready_at: Option<Instant>,
}

#[derive(Default)]
pub struct CopyTimes {
    by_oid: HashMap<u32, Times>,
    /// This is the last poll that saw such a worker, or no apply worker that could start one.
    pub worked_at: Option<Instant>,
    pub is_complete: bool,
}

impl CopyTimes {
    pub fn observe_workers(&mut self, workers: &[SyncWorker], now: Instant) {
        for worker in workers {
            let times = self.by_oid.entry(worker.table).or_default();
            times.seen.get_or_insert((now, now)).1 = now;
            self.worked_at = Some(now);
        }
    }

    pub fn observe_tables(&mut self, tables: &BTreeMap<String, SubscriptionRel>, now: Instant) {
        self.is_complete = true;
        for (name, rel) in tables {
            let times = self.by_oid.entry(rel.oid).or_default();
            times.name.clone_from(name);
            if rel.state == TableState::Ready {
                times.ready_at.get_or_insert(now);
            } else {
                self.is_complete = false;
            }
        }
    }

    /// `sizes` has the bytes of each table and of its indexes, as far as those are known.
    pub fn report(&self, enabled_at: Instant, sizes: &HashMap<u32, (u64, u64)>) -> TimedCopy {
        let starts = self.by_oid.values().filter_map(|times| times.seen);
        let began = starts.map(|(first, _)| first).min().unwrap_or(enabled_at);
        let mut copy = TimedCopy {
            complete: self.is_complete,
            table_count: self.by_oid.len() as u64,
            ..TimedCopy::default()
        };
        for (oid, times) in &self.by_oid {
            let (bytes, index_bytes) = sizes.get(oid).copied().unwrap_or_default();
            let mut table = TimedTable {
                name: times.name.clone(),
                complete: times.ready_at.is_some(),
                bytes,
                index_bytes,
                ..TimedTable::default()
            };
            let mut ended = times.ready_at;
            if let Some((first, last)) = times.seen {
                table.at_seconds = Some((first - began).as_secs_f64());
                table.seconds = Some((last - first).as_secs_f64());
                ended = Some(last);
            }
            copy.seconds = copy
                .seconds
                .max((ended.unwrap_or(began) - began).as_secs_f64());
            copy.tables_done += u64::from(table.complete);
            copy.bytes = copy.bytes.saturating_add(bytes);
            copy.index_bytes = copy.index_bytes.saturating_add(index_bytes);
            copy.tables.push(table);
        }
        let seconds = |table: &TimedTable| table.seconds.unwrap_or(0.0);
        copy.tables
            .sort_by(|a, b| seconds(b).total_cmp(&seconds(a)).then(a.name.cmp(&b.name)));
        copy.tables.truncate(MAX_REPORTED_TABLES);
        copy
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::super::tables::Tables;
    use super::*;
    use crate::model::TableState::{Copying, Ready, Waiting};

    #[test]
    fn the_copy_lasts_from_the_first_worker_to_the_last_and_no_table_is_left_out() {
        let zero = Instant::now();
        let at = |seconds| zero + Duration::from_secs(seconds);
        let look = |times: &mut CopyTimes, states: [TableState; 3], seconds| {
            let tables = Tables::for_test(
                &[("a", states[0]), ("b", states[1]), ("c", states[2])],
                true,
            );
            times.observe_tables(&tables.subscribed, at(seconds));
        };
        let mut times = CopyTimes::default();
        for (table, seconds) in [(0, 5), (1, 6), (0, 7), (1, 15)] {
            times.observe_workers(&[SyncWorker { pid: 1, table }], at(seconds));
        }
        look(&mut times, [Ready, Copying, Waiting], 15);
        let copy = times.report(zero, &HashMap::new());
        assert_eq!(
            (copy.complete, copy.tables_done, copy.seconds),
            (false, 1, 10.0)
        );

        // No poll sees the worker of c, so only the look tells when that had ended.
        look(&mut times, [Ready, Copying, Ready], 16);
        look(&mut times, [Ready, Ready, Ready], 19);
        let copy = times.report(zero, &HashMap::from([(0, (10, 1)), (1, (20, 2))]));
        assert_eq!(
            (copy.complete, copy.seconds, copy.bytes, copy.index_bytes),
            (true, 11.0, 30, 3)
        );
        let tables = copy
            .tables
            .iter()
            .map(|table| (table.name.as_str(), table.at_seconds, table.seconds));
        let expected = [
            ("b", Some(1.0), Some(9.0)),
            ("a", Some(0.0), Some(2.0)),
            ("c", None, None),
        ];
        assert_eq!(tables.collect::<Vec<_>>(), expected);
    }
}
