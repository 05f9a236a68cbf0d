//! A case is a list of steps, with the settings and the consumers that they run under.
//!
//! Any list is a case. A step that cannot be taken where it stands, such as a COMMIT with no
//! transaction, is left out when the case becomes a [`Program`](super::program::Program). So
//! shrinking may remove any step.

use std::collections::BTreeSet;
use std::fmt;

use strum::{Display, IntoStaticStr, VariantArray};

use crate::replication::Streaming;

/// The scripts keep two file descriptors for each session, and a shell has only six to spare.
pub const MAX_SESSIONS: usize = 3;
/// A value is stored out of line in chunks of about this size, each of which is a change.
pub const TOAST_CHUNK_BYTES: u32 = 2000;

#[derive(Debug, Clone, PartialEq)]
pub struct Case {
    pub settings: CaseSettings,
    pub consumers: Consumers,
    pub steps: Vec<Step>,
}

/// The default has the least that there is to explain.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct CaseSettings {
    /// This is `logical_decoding_work_mem`, or `None` for the server's default.
    pub work_mem_kb: Option<u32>,
    /// This sets `debug_logical_replication_streaming` to `immediate`.
    pub streams_immediately: bool,
    /// This lets TOAST compress values, so that most stay in their row.
    pub compresses: bool,
    pub via_partition_root: bool,
    /// The subscriber's tables then have another order of columns, a dropped column and an index.
    pub subscriber_differs: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Consumers {
    /// walsoak reads a slot in each of these modes.
    Readers(Vec<Mode>),
    /// A second server subscribes.
    Subscription(Mode),
}

impl fmt::Display for Consumers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Consumers::Readers(modes) => {
                let clients: Vec<String> = modes
                    .iter()
                    .map(|mode| format!("a pgoutput client ({mode})"))
                    .collect();
                f.write_str(&clients.join(" and "))
            }
            Consumers::Subscription(mode) => write!(f, "a subscription ({mode})"),
        }
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Mode {
    pub streaming: Streaming,
    pub two_phase: bool,
    pub binary: bool,
}

impl Mode {
    /// Returns the oldest protocol version that has the mode, so that a script runs on as many
    /// versions of PostgreSQL as it can.
    pub fn proto(self) -> u8 {
        match (self.streaming, self.two_phase) {
            (Streaming::Parallel, _) => 4,
            (_, true) => 3,
            (Streaming::On, false) => 2,
            (Streaming::Off, false) => 1,
        }
    }
}

impl fmt::Display for Mode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "streaming {}", self.streaming)?;
        if self.two_phase {
            f.write_str(", two-phase")?;
        }
        if self.binary {
            f.write_str(", binary")?;
        }
        Ok(())
    }
}

#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr)]
pub enum Step {
    /// The session with this index begins, marks or ends a transaction.
    Control(usize, Control),
    /// The session with this index does something to a table.
    Write(usize, Table, Write),
    /// The consumers read all that there is, and from then on follow each step.
    Connect,
    /// The readers confirm all that they have read. A subscription always does.
    Confirm,
    Disconnect,
    Checkpoint,
    /// The server is shut down in good order, and started.
    Restart(Side),
    /// The server is stopped without a checkpoint, and started.
    Crash(Side),
}

/// An index wraps around: among two savepoints, 2 is the first again.
#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr)]
pub enum Control {
    Begin,
    Commit,
    Rollback,
    Savepoint,
    RollbackTo(usize),
    Release(usize),
    Prepare,
    CommitPrepared(usize),
    RollbackPrepared(usize),
}

#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr)]
pub enum Write {
    /// Inserts a batch of rows, each with a value of `bytes`, or with NULL for 0.
    Insert {
        rows: u32,
        bytes: u32,
        method: InsertMethod,
    },
    UpdateNumber(Target),
    /// Gives the rows a value of that many bytes.
    UpdateValue(Target, u32),
    UpdateKey(Target),
    Delete(Target),
    /// Locks the rows, which writes WAL but changes nothing.
    SelectForUpdate(Target),
    Truncate,
    /// Adds the column `extra`, with a default.
    AddColumn,
    /// Adds a column and drops it again.
    DropColumn,
    CreateIndex,
    CreateTable,
    Analyze,
    VacuumFull,
    IdentityFull,
    IdentityDefault,
    Publish(Published),
}

impl Write {
    pub const ONE_ROW: Write = Write::Insert {
        rows: 1,
        bytes: 0,
        method: InsertMethod::Select,
    };
}

/// The first `rows` rows of a batch that an earlier step inserted. `batch` counts back from the newest, and wraps around.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Target {
    pub batch: usize,
    pub rows: u32,
}

/// Each of these reaches the WAL in its own way.
#[derive(Debug, Clone, Copy, PartialEq, IntoStaticStr, VariantArray)]
pub enum InsertMethod {
    Select,
    OnConflict,
    Copy,
    /// Each row gets a subtransaction of its own.
    Subtransactions,
    /// Each row is inserted twice, which only a table without a key allows.
    Duplicates,
}

/// How much of a table is in the publication.
#[derive(Debug, Clone, Copy, Default, PartialEq, IntoStaticStr, VariantArray)]
pub enum Published {
    #[default]
    Whole,
    Nothing,
    RowFilter,
    ColumnList,
}

/// Every table has the columns `id int`, `n int` and `v text`.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Display, IntoStaticStr, VariantArray,
)]
#[strum(serialize_all = "snake_case")]
pub enum Table {
    /// It has a primary key.
    Plain,
    /// Its replica identity is an index.
    Indexed,
    /// Its replica identity is the whole row.
    Keyless,
    /// Its primary key includes `v`, which is stored out of line.
    LongKey,
    /// It has no replica identity.
    InsertOnly,
    /// It has two partitions, one of which has another order of columns.
    Parted,
}

#[derive(Debug, Clone, Copy, PartialEq, Display)]
#[strum(serialize_all = "snake_case")]
pub enum Side {
    Publisher,
    Subscriber,
}

impl Case {
    pub fn modes(&self) -> &[Mode] {
        match &self.consumers {
            Consumers::Readers(modes) => modes,
            Consumers::Subscription(mode) => std::slice::from_ref(mode),
        }
    }

    pub fn has_subscriber(&self) -> bool {
        matches!(self.consumers, Consumers::Subscription(_))
    }

    /// Returns the case with a reader that gets what this case's subscription would get.
    pub fn with_reader_for_subscription(&self) -> Case {
        let mut steps = Vec::new();
        for &step in &self.steps {
            if matches!(step, Step::Disconnect | Step::Restart(_) | Step::Crash(_)) {
                steps.push(Step::Confirm);
            }
            steps.push(step);
        }
        Case {
            settings: self.settings,
            consumers: Consumers::Readers(self.modes().to_vec()),
            steps,
        }
    }

    /// Names the kinds of step, table and setting that the case uses, apart from the simplest ones.
    /// What is left of them in a shrunk case is what its bug needs.
    pub fn features(&self) -> BTreeSet<&'static str> {
        let mut features: BTreeSet<&'static str> = BTreeSet::new();
        for step in &self.steps {
            match step {
                Step::Control(_, control) => features.insert(control.into()),
                Step::Write(_, table, write) => {
                    features.insert(table.into());
                    match write {
                        Write::Insert { method, .. } => features.insert(method.into()),
                        Write::Publish(
                            narrowed @ (Published::RowFilter | Published::ColumnList),
                        ) => features.insert(narrowed.into()),
                        _ => features.insert(write.into()),
                    }
                }
                _ => features.insert(step.into()),
            };
        }
        let settings = self.settings;
        for (name, is_used) in [
            ("streams_immediately", settings.streams_immediately),
            ("via_partition_root", settings.via_partition_root),
            ("subscriber_differs", settings.subscriber_differs),
            (
                "streaming",
                self.modes()
                    .iter()
                    .any(|mode| mode.streaming != Streaming::Off),
            ),
            ("subscriber", self.has_subscriber()),
            ("two_phase", self.modes().iter().any(|mode| mode.two_phase)),
        ] {
            if is_used {
                features.insert(name);
            }
        }
        for simplest in [Table::Plain.into(), InsertMethod::Select.into()] {
            features.remove::<&str>(&simplest);
        }
        features
    }
}
