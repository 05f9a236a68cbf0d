//! A digest sums a transaction's changes up in a few numbers. At the commit, they are compared with
//! the numbers that the transaction's script gives.

use super::change::{Cell, ReceivedChange};
use super::row::{CheckedRow, check_before_image, check_row};
use crate::model::units::counted;
use crate::model::{FindingKind, Op};
use crate::workload::{LoadTable, Probe, Stamp, Step, Workload, mix};

/// This stands for the stamp's hash in a delete or a truncate, which carry no stamp.
const NO_STAMP: u64 = 0;
/// This stands for the id in a truncate, and in a row whose id cannot be read.
const NO_ID: i64 = 0;

/// The checksums of a sequence of changes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
struct Checksums {
    count: u64,
    /// This is the same for the same changes in any order.
    unordered: u64,
    ordered: u64,
}

impl Checksums {
    #[inline]
    fn add(&mut self, op: Op, table: LoadTable, id: i64, stamp_hash: u64) {
        let table_and_op = (table.number() << 2) | op as u64;
        let change = mix(stamp_hash ^ table_and_op, id as u64);
        self.count += 1;
        self.unordered = self.unordered.wrapping_add(change);
        self.ordered = mix(self.ordered, change);
    }
}

/// What is wrong with a transaction. The text goes on from a mention of that transaction.
pub struct Defect {
    pub kind: FindingKind,
    pub text: String,
}

/// All that the verifier keeps of a transaction's changes.
#[derive(Debug, Clone, Copy, Default)]
pub struct Digest {
    /// The stamp of the first sound row. Until there is one, any row's stamp stands in.
    pub stamp: Option<Stamp>,
    pub stamp_is_sound: bool,
    /// Whether it wrote probe rows for a pipeline, and so is no part of the load.
    pub is_probe: bool,
    checksums: Checksums,
    /// How many changes have other values than their stamp and id demand.
    damaged: u64,
    first_damaged_id: i64,
    /// How many changes say of themselves that they were rolled back.
    rolled_back: u64,
}

impl Digest {
    /// Checks a change, and adds it to the digest.
    #[inline]
    pub(super) fn add<'a>(
        &mut self,
        workload: &Workload,
        table: LoadTable,
        has_expected_columns: bool,
        change: ReceivedChange<impl Iterator<Item = Cell<'a>> + Clone>,
    ) {
        let mut id = NO_ID;
        let mut stamp_hash = NO_STAMP;
        let mut is_sound = has_expected_columns;

        let has_old_row = change.old.is_some();
        if let Some(old) = change.old {
            match check_before_image(workload, table, old) {
                Some(old_id) => id = old_id,
                None => is_sound = false,
            }
        }
        if let Some(new) = change.new {
            match check_row(workload, table, new, change.op == Op::Update) {
                Some(row) => {
                    // No update of ours changes an id.
                    let changes_id = has_old_row && row.id != id;
                    if !row.is_sound || changes_id {
                        is_sound = false;
                    }
                    id = row.id;
                    stamp_hash = workload.stamp_hash(Stamp::part_of(row.stamp));
                    self.note_stamp(&row);
                }
                None => is_sound = false,
            }
        }

        if !is_sound {
            if self.damaged == 0 {
                self.first_damaged_id = id;
            }
            self.damaged += 1;
        }
        self.checksums.add(change.op, table, id, stamp_hash);
    }

    #[inline]
    fn note_stamp(&mut self, row: &CheckedRow<'_>) {
        if row.is_sound && Stamp::says_rolled_back(row.stamp) {
            self.rolled_back += 1;
        }
        if self.stamp_is_sound {
            return;
        }
        if !row.is_sound && Probe::parse(row.stamp).is_some() {
            self.is_probe = true;
        }
        if row.is_sound || self.stamp.is_none() {
            self.stamp = Stamp::parse(row.stamp);
            self.stamp_is_sound = row.is_sound;
        }
    }

    /// Returns whether the transaction consists of rolled-back changes, and so should not have
    /// arrived at all.
    pub(super) fn is_all_rolled_back(&self, workload: &Workload) -> bool {
        if self.rolled_back == 0 {
            return false;
        }
        let Some(stamp) = self.stamp else {
            return false;
        };
        !workload.script(stamp).finish().arrives
    }

    /// Returns what is wrong with the content of a committed transaction, if anything.
    pub(super) fn defect(&self, workload: &Workload, scratch: &mut Vec<u8>) -> Option<Defect> {
        let count = self.checksums.count;
        if self.damaged > 0 {
            return Some(Defect {
                kind: FindingKind::Corrupt,
                text: format!(
                    "there are wrong values in {} of its {}, first at id {}",
                    self.damaged,
                    counted(count, "change"),
                    self.first_damaged_id
                ),
            });
        }
        let Some(stamp) = self.stamp else {
            return Some(Defect {
                kind: FindingKind::Corrupt,
                text: format!(
                    "nothing in its {} says which writer made it",
                    counted(count, "change")
                ),
            });
        };
        if self.rolled_back > 0 {
            let rolled_back = self.rolled_back;
            return Some(Defect {
                kind: FindingKind::Phantom,
                text: format!(
                    "{rolled_back} of its {} had been rolled back",
                    counted(count, "change")
                ),
            });
        }
        Expected::of(workload, stamp, scratch).compare(self.checksums)
    }
}

/// What a transaction's script says about it.
struct Expected {
    checksums: Checksums,
    rolled_back_deletes: u64,
}

impl Expected {
    /// Recomputes the transaction of `stamp`. `scratch` saves an allocation for the stamp's text.
    fn of(workload: &Workload, stamp: Stamp, scratch: &mut Vec<u8>) -> Self {
        stamp.write(scratch);
        let stamp_hash = workload.stamp_hash(scratch);
        let mut checksums = Checksums::default();
        let mut script = workload.script(stamp);
        for step in script.by_ref() {
            match step {
                Step::Change(change) if change.published && !change.rolled_back => {
                    let hash = match change.op {
                        Op::Delete => NO_STAMP,
                        _ => stamp_hash,
                    };
                    checksums.add(change.op, change.table, change.id, hash);
                }
                Step::Truncate => {
                    for table in workload.data_tables() {
                        checksums.add(Op::Truncate, table, NO_ID, NO_STAMP);
                    }
                }
                _ => {}
            }
        }
        Expected {
            checksums,
            rolled_back_deletes: script.effect.rolled_back_deletes,
        }
    }

    /// Returns how the changes that were received differ from those expected, if they do.
    fn compare(&self, received: Checksums) -> Option<Defect> {
        if received == self.checksums {
            return None;
        }
        let count = received.count;
        let expected_count = self.checksums.count;
        if count != expected_count {
            let kind = if count < expected_count {
                FindingKind::Missing
            } else if self.rolled_back_deletes > 0 {
                // A delete has no stamp in which to say that it was rolled back.
                FindingKind::Phantom
            } else {
                FindingKind::Duplicate
            };
            let text = format!(
                "it came with {} in place of {expected_count}",
                counted(count, "change")
            );
            return Some(Defect { kind, text });
        }
        if received.unordered == self.checksums.unordered {
            return Some(Defect {
                kind: FindingKind::Reordered,
                text: format!("its {count} changes came in another order than they were made"),
            });
        }
        Some(Defect {
            kind: FindingKind::Corrupt,
            text: format!(
                "it came with {} other than what was made",
                counted(count, "change")
            ),
        })
    }
}
