//! The frames of a running replication stream, in both directions. PostgreSQL's manual lists them
//! under [START_REPLICATION](https://www.postgresql.org/docs/current/protocol-replication.html).

use bytes::{BufMut, BytesMut};
use postgres_protocol::message::frontend;

use crate::connect::Connection;
use crate::connect::frames::unexpected;
use crate::pgoutput::DecodeError;
use crate::pgoutput::cursor::Cursor;
use crate::{Error, Lsn, ServerMessage, Timestamp, sqlstate};

/// The server's word on how far it has decoded.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Keepalive {
    /// Every commit before this has been sent, so it may be confirmed once they are dealt with.
    /// Just after connecting it can be below the position that the stream started from.
    pub position: Lsn,
    /// When the server sent it.
    pub send_time: Timestamp,
    pub(super) wants_reply: bool,
}

/// XLogData: one pgoutput message.
#[derive(Clone, Copy)]
pub(crate) struct Data<'a> {
    pub lsn: Lsn,
    pub send_time: Timestamp,
    pub payload: &'a [u8],
}

impl<'a> Data<'a> {
    /// Returns `None` for any other frame, and for one that is cut short.
    #[inline(always)]
    pub fn of_frame(tag: u8, body: &'a [u8]) -> Option<Self> {
        match (tag, body) {
            (b'd', [b'w', fields @ ..]) => Data::read(&mut Cursor::new(fields)).ok(),
            _ => None,
        }
    }

    #[inline(always)]
    fn read(cursor: &mut Cursor<'a>) -> Result<Self, DecodeError> {
        let lsn = cursor.lsn()?;
        // The second position repeats the first: it is not the end of the server's WAL.
        cursor.lsn()?;
        let send_time = cursor.timestamp()?;
        Ok(Data {
            lsn,
            send_time,
            payload: cursor.rest(),
        })
    }
}

pub(crate) enum Incoming<'a> {
    Data(Data<'a>),
    Keepalive(Keepalive),
    Notice(Box<ServerMessage>),
    /// A frame that means nothing to the stream.
    Ignored,
}

/// Interprets one frame. Every way in which a stream can end is an error.
#[inline]
pub(crate) fn interpret(tag: u8, body: &[u8]) -> Result<Incoming<'_>, Error> {
    if tag == b'd' {
        return copy_data(body).map_err(|cause| Error::Protocol(cause.to_string()));
    }
    std::hint::cold_path();
    match tag {
        b'E' => Err(ServerMessage::parse(body).into()),
        b'N' => notice(ServerMessage::parse(body)),
        b'S' => Ok(Incoming::Ignored),
        // This is CopyDone, or the CommandComplete with which a server that shuts down ends it.
        b'c' | b'C' => Err(Error::Closed),
        _ => Err(unexpected(tag, "in the replication stream")),
    }
}

/// Where older versions fail on a missing publication, PostgreSQL 18 warns and skips its changes.
fn notice(notice: ServerMessage) -> Result<Incoming<'static>, Error> {
    if notice.severity == "WARNING" && notice.sqlstate == sqlstate::OBJECT_NOT_IN_PREREQUISITE_STATE
    {
        return Err(notice.into());
    }
    Ok(Incoming::Notice(Box::new(notice)))
}

#[inline]
fn copy_data(body: &[u8]) -> Result<Incoming<'_>, DecodeError> {
    let mut cursor = Cursor::new(body);
    match cursor.u8()? {
        b'w' => Data::read(&mut cursor).map(Incoming::Data),
        b'k' => Ok(Incoming::Keepalive(Keepalive {
            position: cursor.lsn()?,
            send_time: cursor.timestamp()?,
            wants_reply: cursor.u8()? != 0,
        })),
        _ => Err(cursor.bad_byte("unknown replication frame")),
    }
}

/// The positions that we tell the server. Neither ever goes back.
#[derive(Debug, Default)]
pub(crate) struct Feedback {
    received: Lsn,
    confirmed: Lsn,
    reported: Lsn,
}

impl Feedback {
    #[inline]
    pub fn receive(&mut self, lsn: Lsn) {
        self.received = self.received.max(lsn);
    }

    /// Lets the slot move to `lsn`, but never past what has been received.
    #[inline]
    pub fn confirm(&mut self, lsn: Lsn) {
        self.confirmed = self.confirmed.max(lsn.min(self.received));
    }

    pub fn has_news(&self) -> bool {
        self.confirmed > self.reported
    }

    /// Appends a standby status update.
    pub fn queue(&mut self, wants_reply: bool, out: &mut BytesMut) {
        const LEN: u32 = 4 + 1 + 4 * 8 + 1;
        // A server that shuts down waits until the flush position reaches all that it sent, unless
        // that position is zero (`WalSndDone` in walsender.c). So a position that trails is sent
        // once, and then left out.
        let flushed = if self.has_news() || self.confirmed == self.received {
            self.confirmed
        } else {
            Lsn::ZERO
        };
        self.reported = self.confirmed;
        out.put_u8(b'd');
        out.put_u32(LEN);
        out.put_u8(b'r');
        // The three positions are those written, flushed and applied.
        for lsn in [self.received, flushed, flushed] {
            out.put_u64(lsn.0);
        }
        out.put_i64(Timestamp::now().0);
        out.put_u8(wants_reply.into());
    }
}

/// Ends the stream, and waits until the server has dealt with all that we sent before.
pub(crate) async fn end_copy(connection: &mut Connection) -> Result<(), Error> {
    frontend::copy_done(&mut connection.outbox);
    while connection.receive().await?.0 != b'Z' {}
    Ok(())
}
