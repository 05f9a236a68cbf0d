//! A stamp is what a row says about itself and about the transaction that wrote it. Other programs
//! read it too: docs/verification.md describes its text.

use super::Workload;

use crate::model::{Op, RunId};

/// A stamp's numbers must be below this. It is far above any real value, and low enough that no
/// arithmetic on such a number overflows.
const NUMBER_LIMIT: u64 = 1 << 53;

/// The rows that a writer owns and has not deleted. Their keys are `first..next`.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Keys {
    pub first: u64,
    pub next: u64,
}

impl Keys {
    /// Returns how many rows there are.
    pub fn live(self) -> u64 {
        debug_assert!(self.first <= self.next);
        self.next - self.first
    }

    /// Forgets the rows so far. That is safe whatever became of them, as no key is used again.
    pub fn abandon(&mut self) {
        self.first = self.next;
    }
}

/// Everything that decides a transaction's changes, apart from the seed and the shape.
///
/// A stamp's text begins with this: `writer sequence nth due first next` and a letter, which is `t`
/// in a transaction that trims the tables and `k` in any other. [`RowStamp`] has the rest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Stamp {
    pub writer: usize,
    /// This counts all of the writer's transactions, from 0.
    pub sequence: u64,
    /// This counts the transactions that must arrive, from 0. One that rolls back or publishes
    /// nothing leaves its number to the next, so a number that the stream skips is a loss.
    pub nth: u64,
    /// When the transaction was due, in microseconds since 1970.
    pub due_micros: u64,
    /// The writer's rows before this transaction.
    pub keys: Keys,
    /// Whether it first empties the load's tables, which have reached their size limit.
    pub trims: bool,
}

impl Stamp {
    /// Replaces the content of `out` with this part of a stamp's text.
    pub fn write(&self, out: &mut Vec<u8>) {
        out.clear();
        for number in [
            self.writer as u64,
            self.sequence,
            self.nth,
            self.due_micros,
            self.keys.first,
            self.keys.next,
        ] {
            write_number(number, out);
        }
        out.push(if self.trims { b't' } else { b'k' });
    }

    /// Reads the start of a stamp's text, which may have been damaged on its way.
    pub fn parse(text: &[u8]) -> Option<Stamp> {
        Stamp::from_words(&mut text.split(|&byte| byte == b' '))
    }

    fn from_words<'a>(words: &mut impl Iterator<Item = &'a [u8]>) -> Option<Stamp> {
        let stamp = Stamp {
            writer: parse_number(words.next()?)? as usize,
            sequence: parse_number(words.next()?)?,
            nth: parse_number(words.next()?)?,
            due_micros: parse_number(words.next()?)?,
            keys: Keys {
                first: parse_number(words.next()?)?,
                next: parse_number(words.next()?)?,
            },
            trims: words.next()? == b"t",
        };
        if stamp.keys.first > stamp.keys.next {
            return None;
        }
        Some(stamp)
    }

    /// Returns the part of a stamp's text that [`Stamp::write`] writes.
    #[inline]
    pub fn part_of(text: &[u8]) -> &[u8] {
        match memchr::memchr2(b'k', b't', text) {
            Some(letter) => &text[..=letter],
            None => text,
        }
    }

    /// Returns whether a stamp's text belongs to a change that was going to be rolled back.
    #[inline]
    pub fn says_rolled_back(text: &[u8]) -> bool {
        text.last().is_some_and(u8::is_ascii_uppercase)
    }
}

/// All of a stamp, which is enough to check one row that comes without its table's name or its
/// transaction.
///
/// The text goes on with `run load rows row` and a letter: `i` in an insert and `u` in an update.
/// That letter is upper case in a change that is going to be rolled back.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct RowStamp {
    pub transaction: Stamp,
    /// This is written as the eight hex digits that follow `walsoak_` in the run's names.
    pub run: RunId,
    pub load: usize,
    /// How many changes of the transaction must arrive, deletes included.
    pub rows: u64,
    /// This is [`Change::number`](super::Change::number).
    pub row: u64,
    pub op: Op,
    pub rolled_back: bool,
}

impl RowStamp {
    /// Reads a stamp's text, which may have been damaged on its way.
    pub fn parse(text: &[u8]) -> Option<RowStamp> {
        let mut words = text.split(|&byte| byte == b' ');
        let stamp = RowStamp {
            transaction: Stamp::from_words(&mut words)?,
            run: RunId(u32::from_str_radix(str::from_utf8(words.next()?).ok()?, 16).ok()?),
            load: parse_number(words.next()?)? as usize,
            rows: parse_number(words.next()?)?,
            row: parse_number(words.next()?)?,
            op: match words.next()? {
                b"i" | b"I" => Op::Insert,
                b"u" | b"U" => Op::Update,
                _ => return None,
            },
            rolled_back: Stamp::says_rolled_back(text),
        };
        if stamp.row > stamp.rows {
            return None;
        }
        Some(stamp)
    }
}

/// Writes the stamps of one load's rows, one transaction after the other.
pub struct StampWriter {
    /// This is the text of `run` and `load`.
    origin: String,
    text: Vec<u8>,
    /// This much of `text` is the same in every row of the transaction.
    shared_bytes: usize,
}

impl StampWriter {
    pub fn new(workload: &Workload) -> StampWriter {
        StampWriter {
            origin: format!(" {:08x} {} ", workload.run.0, workload.index),
            text: Vec::new(),
            shared_bytes: 0,
        }
    }

    /// Begins a transaction of which `rows` changes must arrive.
    pub fn start(&mut self, stamp: Stamp, rows: u64) {
        stamp.write(&mut self.text);
        self.text.extend_from_slice(self.origin.as_bytes());
        write_number(rows, &mut self.text);
        self.shared_bytes = self.text.len();
    }

    /// Returns the stamp of an insert or an update. `row` is [`RowStamp::row`].
    #[inline]
    pub fn text_for(&mut self, row: u64, op: Op, rolled_back: bool) -> &[u8] {
        self.text.truncate(self.shared_bytes);
        write_number(row, &mut self.text);
        let mut letter = if op == Op::Insert { b'i' } else { b'u' };
        if rolled_back {
            letter.make_ascii_uppercase();
        }
        self.text.push(letter);
        &self.text
    }
}

#[inline]
fn write_number(number: u64, out: &mut Vec<u8>) {
    out.extend_from_slice(itoa::Buffer::new().format(number).as_bytes());
    out.push(b' ');
}

#[inline]
fn parse_number(word: &[u8]) -> Option<u64> {
    match str::from_utf8(word).ok()?.parse() {
        Ok(number) if number < NUMBER_LIMIT => Some(number),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_stamp_survives_its_text_and_says_whether_it_rolls_back() {
        let stamp = Stamp {
            writer: 1,
            sequence: 2,
            nth: 3,
            due_micros: 1_798_289_308_142_202,
            keys: Keys { first: 5, next: 6 },
            trims: true,
        };
        let mut writer = StampWriter::new(&Workload::for_test("", 2, 1));
        writer.start(stamp, 8);
        for (op, number, rolled_back, ending) in
            [(Op::Insert, 7, false, "7 i"), (Op::Update, 0, true, "0 U")]
        {
            let text = writer.text_for(number, op, rolled_back);
            let start = "1 2 3 1798289308142202 5 6 t";
            assert_eq!(
                str::from_utf8(text).unwrap(),
                format!("{start} 00000001 0 8 {ending}")
            );
            assert_eq!(Stamp::part_of(text), start.as_bytes());
            let expected = RowStamp {
                transaction: stamp,
                run: RunId(1),
                load: 0,
                rows: 8,
                row: number,
                op,
                rolled_back,
            };
            assert_eq!(RowStamp::parse(text), Some(expected));
        }
    }

    #[test]
    fn text_that_no_writer_could_have_written_is_no_stamp() {
        let too_large = format!("0 {NUMBER_LIMIT} 0 0 0 0 k");
        for text in [
            "",
            "0 0 0 0 0 0",
            "0 0 0 0 2 1 k",
            "0 -1 0 0 0 0 k",
            &too_large,
        ] {
            assert_eq!(Stamp::parse(text.as_bytes()), None, "{text}");
        }
        for ending in ["", "1 0 1 2 i", "1 0 1 1 d", "x 0 1 1 i"] {
            assert_eq!(
                RowStamp::parse(format!("0 0 0 0 0 0 k {ending}").as_bytes()),
                None,
                "{ending}"
            );
        }
    }
}
