//! A running stream: events out, feedback in.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures::FutureExt;
use tokio::io::AsyncRead;
use tokio::task::unconstrained;
use tokio::time::{Sleep, sleep_until};

use super::wire::{Data, Feedback, Incoming, Keepalive, end_copy, interpret};
use crate::connect::Connection;
use crate::connect::frames::split_frame;
use crate::connect::tcp_window::limit_window;
use crate::pgoutput::{Decoder, Message};
use crate::{Error, Lsn, ServerMessage, Timestamp};

const STATUS_INTERVAL: Duration = Duration::from_millis(500);

/// Something that the server sent.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub enum Event {
    /// A pgoutput message.
    Data(Frame),
    /// The server's decoding position.
    Keepalive(Keepalive),
    /// A notice or a warning.
    Notice(ServerMessage),
}

/// One pgoutput message, owned, which can be kept or sent to another thread and decoded there.
/// It shares a read buffer of 8 KiB or more with its neighbours, and keeps that buffer alive.
#[derive(Debug, Clone)]
pub struct Frame {
    lsn: Lsn,
    send_time: Timestamp,
    payload: Bytes,
    decoder: Decoder,
}

impl Frame {
    /// Decodes the message, which borrows from this frame.
    pub fn message(&self) -> Result<Message<'_>, Error> {
        // A copy of the decoder does it, so that the frame can be decoded again.
        let mut decoder = self.decoder;
        decoder
            .decode(&self.payload)
            .map_err(|cause| Error::Decode {
                lsn: self.lsn,
                cause,
            })
    }

    /// The position of a change, or the end of a commit. It is zero on some other messages, and
    /// goes backwards where transactions overlapped: confirm [`Message::end_lsn`] instead.
    pub fn lsn(&self) -> Lsn {
        self.lsn
    }

    /// When the server sent it, by the server's clock.
    pub fn send_time(&self) -> Timestamp {
        self.send_time
    }

    /// The message as it came.
    pub fn bytes(&self) -> &[u8] {
        &self.payload
    }
}

/// A [`futures::Stream`] of [`Event`]s. It ends after its first error, and only then.
///
/// Only [`confirm`](EventStream::confirm) lets the slot advance. Status updates go out twice a
/// second while the stream is polled; a consumer that stops polling for as long as the server's
/// `wal_sender_timeout` must call [`send_status`](EventStream::send_status) meanwhile.
///
/// A frame may be 1 GiB plus 1 MiB long, which is more than PostgreSQL can send.
pub struct EventStream {
    connection: Connection,
    decoder: Decoder,
    feedback: Feedback,
    status_interval: Duration,
    /// When the next periodic status update is due.
    next_status: Instant,
    /// Whether an update is to go out before then.
    status_is_wanted: bool,
    /// Ends a wait for the server when a status update is due.
    timer: Pin<Box<Sleep>>,
    ended: bool,
    /// What the error that ended a batch was about, if that is known.
    complaint: Option<Complaint>,
}

impl EventStream {
    pub(super) fn new(connection: Connection) -> Self {
        let now = Instant::now();
        EventStream {
            connection,
            decoder: Decoder::new(),
            feedback: Feedback::default(),
            status_interval: STATUS_INTERVAL,
            next_status: now,
            status_is_wanted: false,
            timer: Box::pin(sleep_until(now.into())),
            ended: false,
            complaint: None,
        }
    }

    /// Declares every commit before `lsn` dealt with, in the next status update. The server will
    /// not send them again, and that cannot be taken back. A position below an earlier one is
    /// ignored, and one beyond what has been received is cut down to that.
    pub fn confirm(&mut self, lsn: Lsn) {
        self.feedback.confirm(lsn);
    }

    pub(crate) fn set_status_interval(&mut self, interval: Duration) {
        self.status_interval = interval;
    }

    /// Sends a status update now.
    pub async fn send_status(&mut self) -> Result<(), Error> {
        self.feedback.queue(false, &mut self.connection.outbox);
        self.connection.flush().await
    }

    /// Sends what has been confirmed, and waits until the server has taken note of it. The server
    /// may first send the rest of a transaction, which is discarded.
    pub async fn close(mut self) -> Result<(), Error> {
        self.feedback.queue(false, &mut self.connection.outbox);
        end_copy(&mut self.connection).await?;
        self.connection.close();
        Ok(())
    }

    /// Sends a status update if one is due. A periodic one asks for a keepalive in return.
    ///
    /// It never waits: what the socket does not take now goes out with the next read or update. A
    /// slow consumer can take longer than `wal_sender_timeout` over what is already buffered, and
    /// may not yield meanwhile, so this relies on neither the runtime's timers nor its task budget.
    pub(crate) fn send_due_status(&mut self, now: Instant) -> Result<(), Error> {
        let is_periodic = now >= self.next_status;
        if is_periodic {
            self.next_status = now + self.status_interval;
        }
        if (is_periodic || self.status_is_wanted) && self.connection.outbox.is_empty() {
            self.status_is_wanted = false;
            self.feedback
                .queue(is_periodic, &mut self.connection.outbox);
        }
        if self.connection.outbox.is_empty() {
            return Ok(());
        }
        unconstrained(self.connection.flush())
            .now_or_never()
            .unwrap_or(Ok(()))
    }

    /// Waits until more bytes have been read, or a status update is due.
    pub(crate) fn poll_more(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if let Poll::Ready(result) = self.connection.poll_exchange(cx) {
            return Poll::Ready(result);
        }
        if self.timer.deadline() != self.next_status.into() {
            self.timer.as_mut().reset(self.next_status.into());
        }
        self.timer.as_mut().poll(cx).map(Ok)
    }

    fn poll_event(&mut self, cx: &mut Context<'_>) -> Poll<Result<Event, Error>> {
        loop {
            let event = self.take_event()?;
            // A write that fails is tried again, and reported, with the next read.
            let _ = self.send_due_status(Instant::now());
            match event {
                Some(event) => return Poll::Ready(Ok(event)),
                None => ready!(self.poll_more(cx))?,
            }
        }
    }

    /// Returns the next event that is already in the buffer.
    fn take_event(&mut self) -> Result<Option<Event>, Error> {
        while let Some((tag, body)) = self.connection.take_frame()? {
            let incoming = match interpret(tag, &body) {
                Ok(incoming) => incoming,
                Err(error) => classify_error(error, tag, &body, &mut self.complaint)?,
            };
            match incoming {
                Incoming::Data(data) => {
                    let frame = Frame {
                        lsn: data.lsn,
                        send_time: data.send_time,
                        payload: body.slice_ref(data.payload),
                        decoder: self.decoder,
                    };
                    self.decoder.pass(data.payload);
                    self.feedback.receive(data.lsn);
                    return Ok(Some(Event::Data(frame)));
                }
                Incoming::Keepalive(keepalive) => {
                    self.feedback.receive(keepalive.position);
                    self.status_is_wanted |= keepalive.wants_reply;
                    return Ok(Some(Event::Keepalive(keepalive)));
                }
                Incoming::Notice(notice) => return Ok(Some(Event::Notice(*notice))),
                Incoming::Ignored => {}
            }
        }
        Ok(None)
    }
}

/// walsoak's own reader takes many frames at a time, borrowed from the buffer, where others take
/// one owned [`Event`]. Reading, feedback and closing are the same for both.
impl EventStream {
    /// Gets ready for [`EventStream::read_batch`]. Only such a reader gets a large buffer, because
    /// a [`Frame`] that is kept holds on to the one that it lies in.
    pub(crate) fn read_in_batches(&mut self) {
        self.connection.read_in_bulk();
    }

    /// Lends the buffered frames to `visit`. Those that it does not take stay for the next call.
    #[inline]
    pub(crate) fn read_batch<T>(&mut self, visit: impl FnOnce(&mut Batch<'_>) -> T) -> T {
        let buffered = self.connection.buffered();
        let mut batch = Batch::new(buffered);
        let result = visit(&mut batch);
        let taken = buffered.len() - batch.rest.len();
        self.status_is_wanted |= batch.wants_reply;
        self.complaint = batch.complaint;
        self.connection.consume(taken);
        result
    }

    pub(crate) fn complaint(&self) -> Option<Complaint> {
        self.complaint
    }

    /// Declares the frames of earlier batches processed, up to `position`.
    pub(crate) fn mark_received(&mut self, position: Lsn) {
        self.feedback.receive(position);
    }

    /// Makes a status update due at once, if more has been confirmed than the server knows.
    pub(crate) fn hurry_confirmation(&mut self) {
        self.status_is_wanted |= self.feedback.has_news();
    }

    pub(crate) fn next_status(&self) -> Instant {
        self.next_status
    }

    pub(crate) fn buffered_bytes(&self) -> usize {
        self.connection.buffered().len()
    }

    pub(crate) fn is_tcp(&self) -> bool {
        self.connection.tcp().is_some()
    }

    /// Sets the size of the receive buffer of a TCP socket, and returns the size that it had. If the
    /// system refuses, reading is only slower.
    pub(crate) fn resize_receive_buffer(&self, bytes: usize) -> usize {
        let Some(tcp) = self.connection.tcp() else {
            return 0;
        };
        let socket = socket2::SockRef::from(tcp);
        let former = socket.recv_buffer_size().unwrap_or(0);
        let _ = socket.set_recv_buffer_size(bytes);
        former
    }

    pub(crate) fn is_encrypted(&self) -> bool {
        self.connection.is_encrypted()
    }

    /// Limits the bytes that may be on their way from the server, if it is reached over TCP.
    pub(crate) fn limit_window(&self, bytes: usize) {
        if let Some(tcp) = self.connection.tcp() {
            limit_window(tcp, bytes);
        }
    }

    /// Ends the session without a last status update, and without waiting.
    pub(crate) fn abandon(self) {
        self.connection.close();
    }
}

/// What an error or a warning is about, where its SQLSTATE does not tell.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Complaint {
    MissingPublication,
    /// A failover slot waits for a standby in `synchronized_standby_slots`.
    AbsentStandby,
}

impl Complaint {
    /// Goes by the [field] that names the server's routine, which is never translated.
    ///
    /// [field]: https://www.postgresql.org/docs/current/protocol-error-fields.html
    fn of(body: &[u8]) -> Option<Complaint> {
        let mut fields = body.split(|&byte| byte == 0);
        match fields.find_map(|field| field.strip_prefix(b"R"))? {
            b"get_publication_oid" | b"LoadPublications" => Some(Complaint::MissingPublication),
            b"StandbySlotsHaveCaughtup" => Some(Complaint::AbsentStandby),
            _ => None,
        }
    }
}

/// Looks again at a frame that would end the stream, and notes in `complaint` why it does. The
/// warning of an absent standby has the SQLSTATE of a skipped publication, but skips nothing.
#[cold]
fn classify_error(
    error: Error,
    tag: u8,
    body: &[u8],
    complaint: &mut Option<Complaint>,
) -> Result<Incoming<'static>, Error> {
    let Error::Server(message) = error else {
        return Err(error);
    };
    let about = Complaint::of(body);
    if tag == b'N' && about == Some(Complaint::AbsentStandby) {
        return Ok(Incoming::Notice(message));
    }
    *complaint = about;
    Err(Error::Server(message))
}

/// The frames that are in a stream's buffer.
pub(crate) struct Batch<'a> {
    rest: &'a [u8],
    wants_reply: bool,
    complaint: Option<Complaint>,
}

impl<'a> Batch<'a> {
    fn new(bytes: &'a [u8]) -> Self {
        Batch {
            rest: bytes,
            wants_reply: false,
            complaint: None,
        }
    }

    /// Takes the next frame if it is a whole and sound message, as nearly all are. It is a shortcut
    /// for [`Batch::take`], whose larger result does not stay in registers.
    #[inline(always)]
    pub fn take_data(&mut self) -> Option<Data<'a>> {
        let mut rest = self.rest;
        let (tag, body) = split_frame(&mut rest).ok()??;
        let data = Data::of_frame(tag, body)?;
        self.rest = rest;
        Some(data)
    }

    /// Takes the next frame, unless more bytes are needed for it.
    pub fn take(&mut self) -> Result<Option<Incoming<'a>>, Error> {
        let Some((tag, body)) = split_frame(&mut self.rest)? else {
            return Ok(None);
        };
        let incoming = match interpret(tag, body) {
            Ok(incoming) => incoming,
            Err(error) => classify_error(error, tag, body, &mut self.complaint)?,
        };
        if let Incoming::Keepalive(keepalive) = &incoming {
            self.wants_reply |= keepalive.wants_reply;
        }
        Ok(Some(incoming))
    }
}

impl futures::Stream for EventStream {
    type Item = Result<Event, Error>;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        if self.ended {
            return Poll::Ready(None);
        }
        let event = ready!(self.poll_event(cx));
        self.ended = event.is_err();
        Poll::Ready(Some(event))
    }
}

/// Returns a stream whose server is `bytes`, for the conformance suite and the fuzzer. Its feedback
/// is dropped.
pub fn stream_from(bytes: impl AsyncRead + Unpin + Send + 'static) -> EventStream {
    EventStream::new(Connection::new(Box::new(tokio::io::join(
        bytes,
        tokio::io::sink(),
    ))))
}
