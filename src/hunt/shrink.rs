//! Makes a failing case smaller, for as long as it still fails in the same way.

use super::case::{Case, Consumers, InsertMethod, Mode, Published, Step, Table, Target, Write};
use super::planner::plan;
use crate::replication::Streaming;

/// Returns a case in which no step can be removed or made simpler. `still_fails` runs a candidate,
/// or returns `None` to have the smallest case so far returned at once.
pub async fn shrink(case: Case, still_fails: impl AsyncFnMut(&Case) -> Option<bool>) -> Case {
    let mut shrinker = Shrinker { case, still_fails };
    shrinker.shrink().await;
    shrinker.case
}

struct Shrinker<F> {
    case: Case,
    still_fails: F,
}

impl<F: AsyncFnMut(&Case) -> Option<bool>> Shrinker<F> {
    async fn shrink(&mut self) -> Option<()> {
        // With fewer consumers, every later attempt is quicker.
        self.simplify(simpler_consumers).await?;
        let mut run_length = self.case.steps.len() / 2;
        while run_length > 2 {
            self.remove_runs(run_length).await?;
            run_length /= 2;
        }
        loop {
            let before = self.case.clone();
            self.remove_runs(2).await?;
            self.remove_runs(1).await?;
            self.simplify(simpler_consumers).await?;
            self.simplify(simpler_settings).await?;
            self.simplify(fewer_tables_and_sessions).await?;
            for index in (0..self.case.steps.len()).rev() {
                self.simplify(|case| with_simpler_step(case, index)).await?;
            }
            if self.case == before {
                return Some(());
            }
        }
    }

    /// Tries to do without each run of `length` steps, from the last to the first.
    async fn remove_runs(&mut self, length: usize) -> Option<()> {
        let mut end = self.case.steps.len();
        while end > 0 {
            end = end.min(self.case.steps.len());
            let start = end.saturating_sub(length);
            let mut candidate = self.case.clone();
            candidate.steps.drain(start..end);
            let is_removed = self.attempt(candidate).await?;
            // Two steps that can only go together may stand anywhere, so short runs overlap.
            end = if is_removed || length > 2 {
                start
            } else {
                end - 1
            };
        }
        Some(())
    }

    /// Takes the first of the `candidates` that fails, until none does.
    async fn simplify(&mut self, candidates: impl Fn(&Case) -> Vec<Case>) -> Option<()> {
        'next_case: loop {
            for candidate in candidates(&self.case) {
                if self.attempt(candidate).await? {
                    continue 'next_case;
                }
            }
            return Some(());
        }
    }

    /// Makes `candidate` the case, if it fails.
    async fn attempt(&mut self, candidate: Case) -> Option<bool> {
        let (candidate, program) = plan(&candidate);
        if candidate == self.case {
            return Some(false);
        }
        let (_, present_program) = plan(&self.case);
        let fails = program == present_program || (self.still_fails)(&candidate).await?;
        if fails {
            self.case = candidate;
        }
        Some(fails)
    }
}

/// Returns a copy of `case` with a change.
fn changed(case: &Case, change: impl FnOnce(&mut Case)) -> Case {
    let mut copy = case.clone();
    change(&mut copy);
    copy
}

fn simpler_consumers(case: &Case) -> Vec<Case> {
    let modes = case.modes();
    let mut lists: Vec<Vec<Mode>> = Vec::new();
    if modes.len() > 1 {
        lists.extend(modes.iter().map(|&mode| vec![mode]));
        for index in 0..modes.len() {
            lists.push([&modes[..index], &modes[index + 1..]].concat());
        }
    }
    for (index, &mode) in modes.iter().enumerate() {
        let streaming = match mode.streaming {
            Streaming::Parallel => Streaming::On,
            _ => Streaming::Off,
        };
        for simpler in [
            Mode {
                binary: false,
                ..mode
            },
            Mode {
                two_phase: false,
                ..mode
            },
            Mode { streaming, ..mode },
        ] {
            let mut list = modes.to_vec();
            list[index] = simpler;
            lists.push(list);
        }
    }
    let mut cases = Vec::new();
    for list in lists {
        let consumers = match case.consumers {
            Consumers::Readers(_) => Consumers::Readers(list),
            Consumers::Subscription(_) => Consumers::Subscription(list[0]),
        };
        cases.push(changed(case, |case| case.consumers = consumers));
    }
    cases
}

fn simpler_settings(case: &Case) -> Vec<Case> {
    let mut cases = vec![
        changed(case, |case| case.settings.work_mem_kb = None),
        changed(case, |case| case.settings.streams_immediately = false),
        changed(case, |case| case.settings.compresses = false),
        changed(case, |case| case.settings.via_partition_root = false),
        changed(case, |case| case.settings.subscriber_differs = false),
    ];
    if case.settings.streams_immediately {
        // A developer's option is more to explain than little memory and large rows, and the older
        // versions lack it.
        cases.push(changed(case, |case| {
            case.settings.streams_immediately = false;
            case.settings.work_mem_kb = Some(64);
            for step in &mut case.steps {
                if let Step::Write(_, _, Write::Insert { rows, bytes, .. }) = step {
                    (*rows, *bytes) = ((*rows).max(64), (*bytes).max(1500));
                }
            }
        }));
    }
    cases
}

/// Moves all that is done to one table to the plainest, or all of one session to an earlier one.
fn fewer_tables_and_sessions(case: &Case) -> Vec<Case> {
    let mut cases = Vec::new();
    for step in &case.steps {
        let &Step::Write(old_session, old_table, _) = step else {
            continue;
        };
        let moves = [
            (old_session, Table::Plain),
            (0, old_table),
            (old_session.min(1), old_table),
        ];
        for (new_session, new_table) in moves {
            let mut candidate = case.clone();
            for step in &mut candidate.steps {
                if let Step::Control(session, _) | Step::Write(session, ..) = step
                    && *session == old_session
                {
                    *session = new_session;
                }
                if let Step::Write(_, table, _) = step
                    && *table == old_table
                {
                    *table = new_table;
                }
            }
            if !cases.contains(&candidate) {
                cases.push(candidate);
            }
        }
    }
    cases
}

fn with_simpler_step(case: &Case, index: usize) -> Vec<Case> {
    let steps = match case.steps.get(index) {
        Some(&Step::Write(session, table, write)) => {
            let writes = simpler_writes(write).into_iter();
            writes
                .map(|write| Step::Write(session, table, write))
                .collect()
        }
        Some(&Step::Crash(side)) => vec![Step::Disconnect, Step::Restart(side)],
        Some(Step::Restart(_)) => vec![Step::Disconnect],
        _ => Vec::new(),
    };
    let with_step = |step| changed(case, |case| case.steps[index] = step);
    steps.into_iter().map(with_step).collect()
}

fn simpler_writes(write: Write) -> Vec<Write> {
    let insert = |rows, bytes, method| Write::Insert {
        rows,
        bytes,
        method,
    };
    let fewer = |target: Target| [1, target.rows.div_ceil(2)].map(|rows| Target { rows, ..target });
    let mut writes = vec![Write::ONE_ROW];
    match write {
        Write::Insert {
            rows,
            bytes,
            method,
        } => writes.extend([
            insert(rows, bytes, InsertMethod::Select),
            insert(1, bytes, method),
            insert(rows, 0, method),
            insert(rows.div_ceil(2), bytes, method),
            insert(rows, bytes / 2, method),
        ]),
        Write::UpdateNumber(target) => writes.extend(fewer(target).map(Write::UpdateNumber)),
        Write::UpdateValue(target, bytes) => {
            writes.push(Write::UpdateNumber(target));
            writes.extend(fewer(target).map(|target| Write::UpdateValue(target, bytes)));
        }
        Write::UpdateKey(target) => {
            writes.push(Write::UpdateNumber(target));
            writes.extend(fewer(target).map(Write::UpdateKey));
        }
        Write::Delete(target) => writes.extend(fewer(target).map(Write::Delete)),
        Write::SelectForUpdate(target) => writes.extend(fewer(target).map(Write::SelectForUpdate)),
        Write::Publish(_) => writes.push(Write::Publish(Published::Nothing)),
        Write::CreateTable => {}
        _ => writes.push(Write::CreateTable),
    }
    writes
}
