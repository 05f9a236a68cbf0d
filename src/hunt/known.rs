//! The bugs that walsoak knows. docs/postgresql-bugs.md describes them.

use serde::Serialize;
use strum::{Display, VariantArray};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Display, VariantArray)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "kebab-case")]
pub enum KnownBug {
    LostSavepointAbort,
    StrayAbort,
    PreparedStreamedAgain,
    EmptyPrepare,
    PublicationRace,
    StalePublication,
    PartitionCrash,
    UnloggedToastedKey,
    NoAbortAfterCrash,
    UnlistedOldColumns,
    MissingColumnDefault,
}

/// An abort is lost only from 4,096 changes on. A program's count can be a quarter of the server's,
/// in which an update of a TOASTed value also deletes chunks, and an insert may be made twice.
pub const FEWEST_CHANGES_FOR_LOST_ABORT: u32 = 1024;

impl KnownBug {
    pub fn title(self) -> &'static str {
        match self {
            KnownBug::LostSavepointAbort => {
                "The abort of a savepoint is lost, so its rows look committed"
            }
            KnownBug::StrayAbort => "An abort arrives for a transaction that was never streamed",
            KnownBug::PreparedStreamedAgain => {
                "A prepared transaction is streamed again, and that stream never ends"
            }
            KnownBug::EmptyPrepare => {
                "A prepared transaction without changes is committed, but was never sent"
            }
            KnownBug::PublicationRace => {
                "A change to a publication is missed while a transaction is open"
            }
            KnownBug::StalePublication => {
                "A change to a publication is missed once a prepared transaction is streamed again"
            }
            KnownBug::PartitionCrash => {
                "The walsender crashes on a partition that is published through its root"
            }
            KnownBug::UnloggedToastedKey => "An update lacks a key that is stored out of line",
            KnownBug::NoAbortAfterCrash => {
                "A streamed transaction that a crash cut off is never aborted"
            }
            KnownBug::UnlistedOldColumns => {
                "An old row has columns that the column list leaves out"
            }
            KnownBug::MissingColumnDefault => {
                "An old row has NULL for the default of a column that was added later"
            }
        }
    }

    /// Says whether this major and minor version has the bug. In any other, what looks like it is new.
    pub fn affects(self, version: (u32, u32)) -> bool {
        let (major, _) = version;
        match self {
            KnownBug::LostSavepointAbort => true,
            KnownBug::StrayAbort => major >= 18,
            KnownBug::PreparedStreamedAgain | KnownBug::StalePublication => major >= 15,
            KnownBug::PublicationRace => {
                is_before(version, &[(14, 18), (15, 13), (16, 9), (17, 5)])
            }
            KnownBug::PartitionCrash => major == 14,
            KnownBug::EmptyPrepare => is_before(version, &[(15, 19), (16, 15), (17, 11), (18, 6)]),
            KnownBug::UnloggedToastedKey => is_before(version, &[(14, 3)]),
            KnownBug::NoAbortAfterCrash => is_before(version, &[(14, 7), (15, 2)]),
            KnownBug::UnlistedOldColumns => is_before(version, &[(15, 2)]),
            KnownBug::MissingColumnDefault => is_before(version, &[(14, 11), (15, 6), (16, 2)]),
        }
    }
}

/// Says whether one of `fixes` is a later release of the same major version.
fn is_before(version: (u32, u32), fixes: &[(u32, u32)]) -> bool {
    fixes.iter().any(|&fix| fix.0 == version.0 && version < fix)
}
