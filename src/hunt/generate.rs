//! Makes random cases. No step here is written for one bug.
//!
//! Each case switches on a random subset of the features, so that those which it has meet each other
//! often. This is swarm testing (Groce and others, ISSTA 2012).

use rand::rngs::Xoshiro256PlusPlus;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};
use strum::VariantArray;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::case::{
    Case, CaseSettings, Consumers, Control, InsertMethod, MAX_SESSIONS, Mode, Published, Side,
    Step, TOAST_CHUNK_BYTES, Table, Target, Write,
};
use super::planner::Planner;
use crate::replication::Streaming;

/// A backend keeps this many subtransaction ids in shared memory (`PGPROC_MAX_CACHED_SUBXIDS`).
const CACHED_SUBTRANSACTIONS: u32 = 64;
/// Decoding reads this many spilled changes back at a time (`max_changes_in_memory`).
const RESTORED_CHANGES: u32 = 4096;
/// A larger row is compressed or stored out of line (`TOAST_TUPLE_THRESHOLD`).
const TOAST_THRESHOLD_BYTES: u32 = 2000;
const PAGE_BYTES: u32 = 8192;

const FEW_ROWS: u32 = 1;
const FEW_BYTES: u32 = 10;

const MAX_STEPS: usize = 60;
/// Once a case has written one of these amounts, its remaining steps are small.
const BYTE_BUDGETS: [u64; 3] = [300 << 10, 1 << 20, 2 << 20];
/// A case that has written this much ends within a few steps, since each reconnect may read it again.
const HEAVY_CASE_BYTES: u64 = 6 << 20;
const STEPS_LEFT_TO_HEAVY_CASE: usize = 8;
/// A case with a subscriber takes several times as long as one without.
const SUBSCRIBER_SHARE: f64 = 0.2;

#[derive(Debug, Clone, Copy, PartialEq, VariantArray)]
enum Feature {
    Inserts,
    Commits,
    Savepoints,
    Rollbacks,
    TwoPhase,
    Updates,
    Deletes,
    Truncates,
    Ddl,
    PublicationChanges,
    Reconnects,
    Checkpoints,
    Restarts,
}

impl Feature {
    /// Returns the share of cases that have the feature, and its weight among their steps.
    fn share_and_weight(self) -> (f64, u32) {
        match self {
            Feature::Inserts => (1.0, 6),
            Feature::Commits => (0.8, 2),
            Feature::Savepoints => (0.6, 8),
            Feature::Rollbacks => (0.5, 2),
            Feature::TwoPhase => (0.4, 3),
            Feature::Updates => (0.5, 6),
            Feature::Deletes => (0.4, 2),
            Feature::Truncates => (0.25, 1),
            Feature::Ddl => (0.35, 3),
            Feature::PublicationChanges => (0.3, 3),
            Feature::Reconnects => (0.65, 4),
            Feature::Checkpoints => (0.25, 2),
            Feature::Restarts => (0.08, 1),
        }
    }
}

struct Generator {
    rng: Xoshiro256PlusPlus,
    major: u32,
    /// Each feature that is on, with its weight in this case.
    features: Vec<(Feature, u32)>,
    sessions: usize,
    /// This session took the last step.
    session: usize,
    /// This share of the inserts begins a transaction, if their session has none.
    share_in_transactions: f64,
    tables: Vec<Table>,
    methods: Vec<InsertMethod>,
    /// Sizes cluster round these.
    row_counts: Vec<u32>,
    value_sizes: Vec<u32>,
}

/// Returns the case with this `number` in the hunt with this `seed`, for PostgreSQL `major`.
pub fn generate(seed: u64, number: u64, major: u32) -> Case {
    let mut generator = Generator {
        rng: Xoshiro256PlusPlus::seed_from_u64(xxh3_64_with_seed(&number.to_le_bytes(), seed)),
        major,
        features: Vec::new(),
        sessions: 1,
        session: 0,
        share_in_transactions: 0.0,
        tables: Vec::new(),
        methods: Vec::new(),
        row_counts: Vec::new(),
        value_sizes: Vec::new(),
    };
    let consumers = generator.consumers();
    let mut case = Case {
        settings: generator.settings(matches!(consumers, Consumers::Subscription(_))),
        consumers,
        steps: Vec::new(),
    };
    generator.choose_features(case.settings);

    let mut planner = Planner::new(case.settings, case.has_subscriber());
    let mut length = generator.rng.random_range(MAX_STEPS / 4..=MAX_STEPS);
    let budget = generator.pick(&BYTE_BUDGETS);
    let mut proposed = Vec::new();
    if generator.rng.random_bool(0.7) {
        proposed.push(Step::Connect);
    }
    // Most steps that are proposed can be taken, but the locks of a case could leave out them all.
    for _ in 0..10 * length {
        case.steps
            .extend(proposed.into_iter().filter(|&step| planner.take(step)));
        if case.steps.len() >= length {
            break;
        }
        if planner.bytes_written > HEAVY_CASE_BYTES {
            length = length.min(case.steps.len() + STEPS_LEFT_TO_HEAVY_CASE);
        }
        if planner.bytes_written > budget {
            generator.row_counts = vec![FEW_ROWS];
            generator.value_sizes.retain(|&bytes| bytes <= PAGE_BYTES);
        }
        proposed = generator.steps();
    }
    case.steps.extend(
        generator
            .ending()
            .into_iter()
            .filter(|&step| planner.take(step)),
    );
    case
}

impl Generator {
    fn pick<T: Copy>(&mut self, options: &[T]) -> T {
        *options.choose(&mut self.rng).expect("there is an option")
    }

    /// Returns each option with the chance `share`, and at least one.
    fn subset<T: Copy>(&mut self, options: &[T], share: f64) -> Vec<T> {
        let mut chosen = options.to_vec();
        chosen.retain(|_| self.rng.random_bool(share));
        if chosen.is_empty() {
            chosen.push(self.pick(options));
        }
        chosen
    }

    fn consumers(&mut self) -> Consumers {
        let mut streamings = vec![Streaming::Off, Streaming::On];
        if self.major >= 16 {
            streamings.push(Streaming::Parallel);
        }
        let mut modes = Vec::new();
        for streaming in streamings {
            modes.push(Mode {
                streaming,
                two_phase: self.rng.random_bool(0.5) && self.major >= 15,
                binary: self.rng.random_bool(0.25),
            });
        }
        if self.rng.random_bool(SUBSCRIBER_SHARE) {
            return Consumers::Subscription(self.pick(&modes));
        }
        Consumers::Readers(self.subset(&modes, 0.55))
    }

    fn settings(&mut self, has_subscriber: bool) -> CaseSettings {
        CaseSettings {
            work_mem_kb: self.pick(&[Some(64), Some(64), Some(64), Some(256), Some(1024), None]),
            streams_immediately: self.rng.random_bool(0.1) && self.major >= 16,
            compresses: self.rng.random_bool(0.2),
            via_partition_root: self.rng.random_bool(0.5),
            subscriber_differs: self.rng.random_bool(0.5) && has_subscriber,
        }
    }

    fn choose_features(&mut self, settings: CaseSettings) {
        for &feature in Feature::VARIANTS {
            let (share, weight) = feature.share_and_weight();
            if self.rng.random_bool(share) {
                let factor = self.rng.random_range(1..=3);
                self.features.push((feature, weight * factor));
            }
        }
        self.sessions = self.rng.random_range(1..=MAX_SESSIONS);
        self.share_in_transactions = self.pick(&[0.3, 0.6, 0.9]);
        self.tables = self.subset(Table::VARIANTS, 0.2);
        self.methods = self.subset(InsertMethod::VARIANTS, 0.3);
        self.methods.push(InsertMethod::Select);

        let work_mem_bytes = settings.work_mem_kb.unwrap_or(64) << 10;
        let mut row_counts = vec![10, CACHED_SUBTRANSACTIONS];
        if !settings.streams_immediately {
            // About that many small changes fill the memory.
            row_counts.extend([work_mem_bytes / 140, RESTORED_CHANGES]);
        }
        self.row_counts = self.subset(&row_counts, 0.5);
        self.row_counts.push(FEW_ROWS);
        let value_sizes = [FEW_BYTES, TOAST_THRESHOLD_BYTES, PAGE_BYTES, work_mem_bytes];
        self.value_sizes = self.subset(&value_sizes, 0.4);
        self.value_sizes.push(0);
        if self.rng.random_bool(0.25) && !settings.streams_immediately {
            self.value_sizes.push(RESTORED_CHANGES * TOAST_CHUNK_BYTES);
        }
    }

    /// Returns a number close to `threshold`, or now and then further from it. More lie above it than
    /// below, since that is where the server does something new.
    fn near(&mut self, threshold: u32) -> u32 {
        let spread = self.pick(&[0.001, 0.02, 0.1, 0.5]);
        let factor = 1.0 + spread * self.rng.random_range(-0.3..=1.0);
        (f64::from(threshold) * factor).ceil() as u32
    }

    /// Returns a number of rows and the size of their values. Usually only one of the two is large.
    fn sizes(&mut self) -> (u32, u32) {
        let mut rows = self.pick(&self.row_counts.clone());
        let mut bytes = self.pick(&self.value_sizes.clone());
        if u64::from(rows) * u64::from(bytes) > 200 << 10 && self.rng.random_bool(0.9) {
            let mut options = vec![(FEW_ROWS, bytes)];
            if rows > FEW_ROWS {
                options.push((rows, FEW_BYTES));
            }
            (rows, bytes) = self.pick(&options);
        }
        (self.near(rows), self.near(bytes))
    }

    /// Proposes the next step, or a few that go together.
    fn steps(&mut self) -> Vec<Step> {
        use Control::*;

        let chosen = self
            .features
            .choose_weighted(&mut self.rng, |&(_, weight)| weight);
        let (feature, _) = *chosen.expect("every case has inserts");
        if self.rng.random_bool(0.3) {
            self.session = self.rng.random_range(0..self.sessions);
        }
        let session = self.session;
        let index = self.rng.random_range(0..4);
        let controls: &[Control] = match feature {
            Feature::Inserts if self.rng.random_bool(self.share_in_transactions) => {
                return vec![Step::Control(session, Begin), self.write_step(feature)];
            }
            Feature::Commits => &[Commit],
            Feature::Savepoints if self.rng.random_bool(0.5) => {
                // A savepoint needs a transaction, and leaves no trace unless something is written.
                let start = [Begin, Savepoint].map(|control| Step::Control(session, control));
                return [&start[..], &[self.write_step(Feature::Inserts)]].concat();
            }
            Feature::Savepoints => &[
                Savepoint,
                RollbackTo(index),
                RollbackTo(index),
                RollbackTo(index),
                Release(index),
            ],
            Feature::Rollbacks => &[Rollback],
            Feature::TwoPhase => &[
                Prepare,
                Prepare,
                CommitPrepared(index),
                RollbackPrepared(index),
            ],
            Feature::Checkpoints => return vec![Step::Checkpoint],
            Feature::Reconnects | Feature::Restarts => return self.interruption(feature),
            _ => return vec![self.write_step(feature)],
        };
        vec![Step::Control(session, self.pick(controls))]
    }

    /// Ends each transaction, and then writes to each table, to show that it is still replicated.
    fn ending(&mut self) -> Vec<Step> {
        let mut steps = Vec::new();
        for session in 0..self.sessions {
            let index = self.rng.random_range(0..4);
            let ends = [
                Control::RollbackTo(index),
                Control::RollbackTo(index),
                Control::Commit,
                Control::Rollback,
            ];
            steps.push(Step::Control(session, self.pick(&ends)));
            steps.push(Step::Control(session, Control::Commit));
        }
        for &table in &self.tables {
            steps.push(Step::Write(0, table, Write::ONE_ROW));
        }
        steps
    }

    /// Proposes some of these: the consumers confirm, they or a server go away, and they come back.
    fn interruption(&mut self, feature: Feature) -> Vec<Step> {
        let side = self.pick(&[Side::Publisher, Side::Publisher, Side::Subscriber]);
        let mut step = Step::Disconnect;
        if feature == Feature::Restarts {
            step = self.pick(&[Step::Restart(side), Step::Crash(side)]);
        }
        self.subset(&[Step::Confirm, step, Step::Connect], 0.75)
    }

    fn write_step(&mut self, feature: Feature) -> Step {
        let table = self.pick(&self.tables.clone());
        Step::Write(self.session, table, self.write(feature))
    }

    fn write(&mut self, feature: Feature) -> Write {
        let (rows, bytes) = self.sizes();
        let batch = self.rng.random_range(0..4);
        let target = Target { batch, rows };
        match feature {
            Feature::Updates => self.pick(&[
                Write::UpdateNumber(target),
                Write::UpdateValue(target, bytes),
                Write::UpdateKey(target),
                Write::SelectForUpdate(target),
            ]),
            Feature::Deletes => Write::Delete(target),
            Feature::Truncates => Write::Truncate,
            Feature::Ddl => self.pick(&[
                Write::AddColumn,
                Write::DropColumn,
                Write::CreateIndex,
                Write::CreateTable,
                Write::Analyze,
                Write::VacuumFull,
                Write::IdentityFull,
                Write::IdentityDefault,
            ]),
            Feature::PublicationChanges if self.major >= 15 => {
                Write::Publish(self.pick(Published::VARIANTS))
            }
            Feature::PublicationChanges => {
                Write::Publish(self.pick(&[Published::Whole, Published::Nothing]))
            }
            _ => Write::Insert {
                rows,
                bytes,
                method: self.pick(&self.methods.clone()),
            },
        }
    }
}
