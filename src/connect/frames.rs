//! Splits the server's bytes into frames.
//!
//! A frame is one [message] of the protocol: a one-byte tag, a length that counts itself, and a
//! body. The word "message" is kept for those of pgoutput, which travel inside frames.
//!
//! [message]: https://www.postgresql.org/docs/current/protocol-overview.html#PROTOCOL-MESSAGE-CONCEPTS

use crate::Error;

/// The longest frame that we accept. PostgreSQL cannot build a message of 1 GB.
pub(crate) const MAX_FRAME_BYTES: usize = (1 << 30) + (1 << 20);
const LENGTH_BYTES: usize = 4;
/// The size of the tag and the length together.
pub(crate) const HEADER_BYTES: usize = 1 + LENGTH_BYTES;

/// Takes the first frame off `bytes` and returns its tag and body. Returns `None`, and takes
/// nothing, if the frame has not all arrived yet.
#[inline]
pub(crate) fn split_frame<'a>(bytes: &mut &'a [u8]) -> Result<Option<(u8, &'a [u8])>, Error> {
    let Some((&[tag, length @ ..], after_header)) = bytes.split_first_chunk::<HEADER_BYTES>()
    else {
        return Ok(None);
    };
    let len = u32::from_be_bytes(length) as usize;
    if !(LENGTH_BYTES..=MAX_FRAME_BYTES).contains(&len) {
        return Err(impossible_length(tag, len));
    }
    let Some((body, after_frame)) = after_header.split_at_checked(len - LENGTH_BYTES) else {
        return Ok(None);
    };
    *bytes = after_frame;
    Ok(Some((tag, body)))
}

#[cold]
fn impossible_length(tag: u8, len: usize) -> Error {
    let tag = tag.escape_ascii();
    Error::Protocol(format!(
        "frame '{tag}' claims a length of {len} bytes at byte 1; the limits are 4 and \
         {MAX_FRAME_BYTES}"
    ))
}

/// Makes the error for a frame that the protocol does not allow at this point.
#[cold]
pub(crate) fn unexpected(tag: u8, when: &str) -> Error {
    Error::Protocol(format!("unexpected frame '{}' {when}", tag.escape_ascii()))
}

/// The tags of the frames that a server sends, under their names in
/// <https://www.postgresql.org/docs/current/protocol-message-formats.html>.
pub(crate) mod tag {
    pub const AUTHENTICATION: u8 = b'R';
    pub const BACKEND_KEY_DATA: u8 = b'K';
    pub const BIND_COMPLETE: u8 = b'2';
    pub const COMMAND_COMPLETE: u8 = b'C';
    pub const COPY_BOTH_RESPONSE: u8 = b'W';
    pub const DATA_ROW: u8 = b'D';
    pub const EMPTY_QUERY_RESPONSE: u8 = b'I';
    pub const ERROR_RESPONSE: u8 = b'E';
    pub const NOTICE_RESPONSE: u8 = b'N';
    pub const NOTIFICATION_RESPONSE: u8 = b'A';
    pub const PARAMETER_STATUS: u8 = b'S';
    pub const READY_FOR_QUERY: u8 = b'Z';
    pub const ROW_DESCRIPTION: u8 = b'T';
}
