//! Cuts a pipeline's output into lines.

use crate::model::units::Size;

/// This is far above any event, but not above a large transaction in wal2json's format 1.
pub const LONGEST_LINE: Size = Size(64 << 20);
/// The buffer of an unfinished line shrinks to this afterwards.
const USUAL_LINE_BYTES: usize = 64 << 10;

#[derive(Debug, PartialEq, Eq)]
pub struct LineTooLong;

#[derive(Default)]
pub struct Lines {
    /// This is the start of a line whose end has yet to be read.
    unfinished: Vec<u8>,
}

impl Lines {
    /// Hands each line that ends in `bytes` to `take`, without its newline.
    pub fn split(&mut self, bytes: &[u8], mut take: impl FnMut(&[u8])) -> Result<(), LineTooLong> {
        let mut start = 0;
        for end in memchr::memchr_iter(b'\n', bytes) {
            if self.unfinished.is_empty() {
                take(&bytes[start..end]);
            } else {
                self.keep(&bytes[start..end])?;
                take(&self.unfinished);
                self.drop_unfinished();
            }
            start = end + 1;
        }
        self.keep(&bytes[start..])
    }

    fn keep(&mut self, bytes: &[u8]) -> Result<(), LineTooLong> {
        if (self.unfinished.len() + bytes.len()) as u64 > LONGEST_LINE.0 {
            return Err(LineTooLong);
        }
        self.unfinished.extend_from_slice(bytes);
        Ok(())
    }

    pub fn unfinished(&self) -> &[u8] {
        &self.unfinished
    }

    /// A command that is killed can leave half a line, which must not run into the next one's first.
    pub fn drop_unfinished(&mut self) {
        self.unfinished.clear();
        self.unfinished.shrink_to(USUAL_LINE_BYTES);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_the_same_wherever_the_reads_end() {
        for size in 1..12 {
            let mut lines = Lines::default();
            let mut found = Vec::new();
            for chunk in b"one\r\n\ntwo\nhalf".chunks(size) {
                lines
                    .split(chunk, |line| found.push(line.to_vec()))
                    .unwrap();
            }
            assert_eq!(found, [&b"one\r"[..], b"", b"two"]);
            assert_eq!(lines.unfinished(), b"half");
        }
    }

    #[test]
    fn a_line_is_refused_as_soon_as_it_is_past_the_limit() {
        let mut lines = Lines::default();
        let megabyte = vec![b'x'; 1 << 20];
        for _ in 0..64 {
            assert_eq!(lines.split(&megabyte, |_| ()), Ok(()));
        }
        assert_eq!(lines.split(b"x\n", |_| panic!()), Err(LineTooLong));
    }
}
