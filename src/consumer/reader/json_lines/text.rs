//! Writes text from the server as JSON that is safe to show on a terminal.

use std::fmt::{self, Display};
use std::io;

use memchr::memchr2_iter;
use serde::Serialize;
use serde::ser::Serializer;
use serde_json::ser::Formatter;

use crate::Lsn;

pub fn write_json(out: &mut Vec<u8>, value: &impl Serialize) {
    let mut serializer = serde_json::Serializer::with_formatter(out, TerminalSafeFormatter);
    value
        .serialize(&mut serializer)
        .expect("writing to memory cannot fail");
}

/// Writes the same as [`TextJson`] does, and most values much sooner.
#[inline]
pub fn write_text(out: &mut Vec<u8>, text: &[u8]) {
    // This loop has no early exit, so that it looks at many bytes at once.
    let (mut is_printable_ascii, mut needs_escapes) = (true, false);
    for &byte in text {
        is_printable_ascii &= (b' '..=b'~').contains(&byte);
        needs_escapes |= (byte == b'"') | (byte == b'\\');
    }
    if !is_printable_ascii {
        return write_json(out, &TextJson(text));
    }
    out.push(b'"');
    let mut start = 0;
    if needs_escapes {
        for at in memchr2_iter(b'"', b'\\', text) {
            out.extend_from_slice(&text[start..at]);
            out.push(b'\\');
            start = at;
        }
    }
    out.extend_from_slice(&text[start..]);
    out.push(b'"');
}

/// Writes an LSN as it displays, without the cost of a formatter.
#[inline]
pub fn write_lsn(out: &mut Vec<u8>, lsn: Lsn) {
    write_hex(out, (lsn.0 >> 32) as u32);
    out.push(b'/');
    write_hex(out, lsn.0 as u32);
}

#[inline]
fn write_hex(out: &mut Vec<u8>, number: u32) {
    let digits = number.checked_ilog(16).unwrap_or(0) + 1;
    for place in (0..digits).rev() {
        out.push(b"0123456789ABCDEF"[(number >> (4 * place)) as usize % 16]);
    }
}

/// A JSON key must be a string, so bytes that are not UTF-8 are spelled `\xNN`.
pub fn json_key(name: &[u8]) -> String {
    let mut key = String::new();
    for chunk in name.utf8_chunks() {
        key += chunk.valid();
        key += &chunk.invalid().escape_ascii().to_string();
    }
    key
}

/// This formatter also escapes the control characters that JSON allows and a terminal would obey.
struct TerminalSafeFormatter;

impl Formatter for TerminalSafeFormatter {
    fn write_string_fragment<W: ?Sized + io::Write>(
        &mut self,
        out: &mut W,
        mut text: &str,
    ) -> io::Result<()> {
        while let Some((at, control)) = text.char_indices().find(|(_, c)| c.is_control()) {
            write!(out, "{}\\u{:04x}", &text[..at], u32::from(control))?;
            text = &text[at + control.len_utf8()..];
        }
        out.write_all(text.as_bytes())
    }
}

pub struct Hex<'a>(pub &'a [u8]);

impl Display for Hex<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for byte in self.0 {
            write!(f, "{byte:02x}")?;
        }
        Ok(())
    }
}

/// Serializes text from the server as a string, or as hex digits if it is not UTF-8.
pub struct TextJson<'a>(pub &'a [u8]);

impl Serialize for TextJson<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match str::from_utf8(self.0) {
            Ok(text) => serializer.serialize_str(text),
            Err(_) => serializer.collect_map([("bytes", Hex(self.0).to_string())]),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_lsn_is_written_as_it_displays() {
        for lsn in [0, 15, 16, 0x1_0000_0000, 0xAB_0123_4567, u64::MAX].map(Lsn) {
            let mut out = Vec::new();
            write_lsn(&mut out, lsn);
            assert_eq!(out, lsn.to_string().as_bytes());
        }
    }

    #[test]
    fn the_quick_way_writes_what_the_serializer_does_for_every_byte() {
        for byte in 0..=u8::MAX {
            for text in [&[byte][..], &[b'a', byte, b'"'], &[0xc2, byte], &[]] {
                let (mut quick, mut serialized) = (Vec::new(), Vec::new());
                write_text(&mut quick, text);
                write_json(&mut serialized, &TextJson(text));
                assert_eq!(quick, serialized);
            }
        }
    }
}
