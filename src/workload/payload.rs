//! Every column value is a stretch of one fixed ring of random text, and the row's stamp and id
//! decide where it starts. So writing a value is a copy, and checking one is a comparison. A row
//! whose stamp or id was altered no longer matches its own values.

use std::sync::LazyLock;

use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::row_ids::key_of;
use super::tables::LoadTable;
use super::{Workload, mix};

const RING_BYTES: usize = 1 << 16;
/// The values of two neighbouring columns start this far apart in the ring.
const COLUMN_DISTANCE: u64 = 0x9E37;
/// None of these needs escaping in the text format of
/// [COPY](https://www.postgresql.org/docs/current/sql-copy.html).
const ALPHABET: &[u8; 64] = b"ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz0123456789+/";

static RING: LazyLock<Vec<u8>> = LazyLock::new(|| {
    (0..RING_BYTES as u64)
        .map(|offset| ALPHABET[mix(0, offset) as usize % ALPHABET.len()])
        .collect()
});

/// The value of one column, as a place in the ring.
#[derive(Debug, Clone, Copy)]
pub struct Payload {
    start: usize,
    len: usize,
}

impl Payload {
    fn new(hash: u64, len: u64) -> Self {
        Payload {
            start: hash as usize % RING_BYTES,
            len: len as usize,
        }
    }

    /// Returns the value in pieces. A new piece begins wherever it wraps around the ring.
    #[inline]
    pub fn chunks(self) -> impl Iterator<Item = &'static [u8]> {
        let mut start = self.start;
        let mut remaining = self.len;
        std::iter::from_fn(move || {
            if remaining == 0 {
                return None;
            }
            let end = RING_BYTES.min(start + remaining);
            let chunk = &RING[start..end];
            start = 0;
            remaining -= chunk.len();
            Some(chunk)
        })
    }

    #[inline]
    pub fn matches(self, mut value: &[u8]) -> bool {
        if value.len() != self.len {
            return false;
        }
        for chunk in self.chunks() {
            match value.strip_prefix(chunk) {
                Some(rest) => value = rest,
                None => return false,
            }
        }
        true
    }
}

impl Workload {
    /// Hashes the text of a stamp, or a part of it.
    #[inline]
    pub fn stamp_hash(&self, stamp: &[u8]) -> u64 {
        xxh3_64_with_seed(stamp, self.seed)
    }

    /// Returns the values of the columns `c1` onwards, which share `row_bytes` between them.
    #[inline]
    pub fn payloads(&self, stamp_hash: u64, id: i64) -> impl Iterator<Item = Payload> + use<> {
        let row_hash = mix(stamp_hash, id as u64);
        let columns = self.shape.columns.0;
        let bytes_each = self.shape.row_bytes.0 / columns;
        // This many of the first columns are one byte longer.
        let spare_bytes = self.shape.row_bytes.0 % columns;
        (0..columns).map(move |column| {
            let hash = row_hash.wrapping_add(column * COLUMN_DISTANCE);
            Payload::new(hash, bytes_each + u64::from(column < spare_bytes))
        })
    }

    /// Returns the value of the column `big`, if this row has one. Updates leave that column
    /// alone, so its value depends on the id and not on the stamp.
    #[inline]
    pub fn toast(&self, table: LoadTable, id: i64) -> Option<Payload> {
        let size = self.shape.toast_bytes?;
        if !matches!(table, LoadTable::Data(_)) {
            return None;
        }
        let key = key_of(id)?;
        if !(key + 1).is_multiple_of(self.shape.toast_every.0) {
            return None;
        }
        Some(Payload::new(mix(self.seed, id as u64), size.0))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_that_wraps_around_the_ring_matches_only_itself() {
        let payload = Payload::new(RING_BYTES as u64 - 3, RING_BYTES as u64 + 10);
        let chunks: Vec<&[u8]> = payload.chunks().collect();
        assert_eq!(chunks.len(), 3);

        let mut value = chunks.concat();
        assert!(payload.matches(&value));
        assert!(!payload.matches(&[&value[..], b"A"].concat()));
        *value.last_mut().unwrap() = b'!';
        assert!(!payload.matches(&value));
    }
}
