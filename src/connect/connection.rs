//! A connection is one socket to a server, with its buffers. Replication, load and monitoring all
//! use it.
//!
//! Bytes stay in the buffers until they have been consumed or written, so every wait here can be
//! cancelled without breaking the framing.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::{Buf, Bytes, BytesMut};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, Empty, Join, Sink};
use tokio::net::{TcpStream, UnixStream};
use tokio_rustls::client::TlsStream;

use super::frames::{HEADER_BYTES, split_frame, tag};
use super::host::Host;
use crate::{Error, ServerMessage};

/// A read is offered this much room, unless [`Connection::read_in_bulk`] asks for more.
const READ_BYTES: usize = 8 << 10;
/// What a larger read brings is no longer in the processor's cache when it is decoded.
const BULK_READ_BYTES: usize = 64 << 10;
/// An inbox that one large message grew past this size is replaced by a smaller one afterwards.
const KEPT_BUFFER_BYTES: usize = 4 << 20;
/// A server reports about fifteen parameters.
const MAX_PARAMETERS: usize = 256;

/// A TCP, Unix or TLS stream.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send {
    fn tcp(&self) -> Option<&TcpStream> {
        None
    }

    fn is_encrypted(&self) -> bool {
        false
    }
}

impl Socket for TcpStream {
    fn tcp(&self) -> Option<&TcpStream> {
        Some(self)
    }
}

impl Socket for TlsStream<TcpStream> {
    fn tcp(&self) -> Option<&TcpStream> {
        Some(self.get_ref().0)
    }

    fn is_encrypted(&self) -> bool {
        true
    }
}

impl Socket for UnixStream {}
impl Socket for Empty {}

impl<R: AsyncRead + Unpin + Send> Socket for Join<R, Sink> {}

pub(crate) struct Connection {
    socket: Box<dyn Socket>,
    /// The bytes that have been read and not yet consumed.
    inbox: BytesMut,
    read_bytes: usize,
    inbox_is_oversized: bool,
    /// The bytes that [`Connection::flush`] will send.
    pub outbox: BytesMut,
    /// The values that the server has reported with ParameterStatus.
    parameters: HashMap<String, String>,
    backend_pid: u32,
    /// The host that answered, pinned to the address at which it did.
    pub(super) connected_host: Option<Host>,
}

impl Connection {
    /// Wraps a socket on which nothing has been sent yet, except to set up TLS.
    pub fn new(socket: Box<dyn Socket>) -> Self {
        Connection {
            socket,
            inbox: BytesMut::new(),
            read_bytes: READ_BYTES,
            inbox_is_oversized: false,
            outbox: BytesMut::new(),
            parameters: HashMap::new(),
            backend_pid: 0,
            connected_host: None,
        }
    }

    /// Returns a setting that the server reports unasked, such as `server_version`.
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    /// Returns the server's major version, or 0 if the server did not report one.
    pub fn major_version(&self) -> u32 {
        let version = self.parameter("server_version").unwrap_or_default();
        let end = version
            .find(|c: char| !c.is_ascii_digit())
            .unwrap_or(version.len());
        version[..end].parse().unwrap_or(0)
    }

    pub fn is_on_standby(&self) -> bool {
        self.parameter("in_hot_standby") == Some("on")
    }

    pub fn backend_pid(&self) -> u32 {
        self.backend_pid
    }

    /// Returns the TCP socket beneath it, unless it is on a Unix socket.
    pub fn tcp(&self) -> Option<&TcpStream> {
        self.socket.tcp()
    }

    pub fn is_encrypted(&self) -> bool {
        self.socket.is_encrypted()
    }

    /// Makes every later read larger, which suits a replication stream.
    pub fn read_in_bulk(&mut self) {
        self.read_bytes = BULK_READ_BYTES;
    }

    /// Returns the bytes that have been read and not yet consumed.
    #[inline]
    pub fn buffered(&self) -> &[u8] {
        &self.inbox
    }

    /// Discards the first `len` bytes of [`Connection::buffered`].
    #[inline]
    pub fn consume(&mut self, len: usize) {
        self.inbox.advance(len);
    }

    /// Reads what has arrived. The buffer grows with the bytes that arrive, and never with the
    /// length that a frame claims.
    fn poll_fill(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if self.inbox.len() > KEPT_BUFFER_BYTES {
            self.inbox_is_oversized = true;
        } else if self.inbox_is_oversized {
            self.inbox_is_oversized = false;
            self.inbox = BytesMut::from(&self.inbox[..]);
        }
        self.inbox.reserve(self.read_bytes);
        let mut total = ready!(pin!(self.socket.read_buf(&mut self.inbox)).poll(cx))?;
        if total == 0 {
            return Poll::Ready(Err(Error::Closed));
        }
        // A TLS stream returns one record per read, and the server makes a record of each message,
        // so we read on while more is ready.
        while total < self.read_bytes / 2 {
            match pin!(self.socket.read_buf(&mut self.inbox)).poll(cx) {
                Poll::Ready(Ok(len)) if len > 0 => total += len,
                // A socket that has ended or failed says so again at the next read.
                _ => break,
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Sends the outbox.
    pub fn poll_flush(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        while !self.outbox.is_empty() {
            let written = ready!(Pin::new(&mut self.socket).poll_write(cx, &self.outbox))?;
            if written == 0 {
                return Poll::Ready(Err(Error::Closed));
            }
            self.outbox.advance(written);
        }
        Pin::new(&mut self.socket).poll_flush(cx).map_err(Error::Io)
    }

    pub async fn flush(&mut self) -> Result<(), Error> {
        poll_fn(|cx| self.poll_flush(cx)).await
    }

    /// Takes the next frame, if all of it is already in the buffer.
    pub fn take_frame(&mut self) -> Result<Option<(u8, Bytes)>, Error> {
        let Some((tag, body)) = split_frame(&mut self.buffered())? else {
            return Ok(None);
        };
        let len = body.len();
        self.inbox.advance(HEADER_BYTES);
        Ok(Some((tag, self.inbox.split_to(len).freeze())))
    }

    /// Sends the outbox while waiting for a frame, so that neither side blocks on a full socket.
    pub fn poll_frame(&mut self, cx: &mut Context<'_>) -> Poll<Result<(u8, Bytes), Error>> {
        loop {
            if let Some(frame) = self.take_frame()? {
                return Poll::Ready(Ok(frame));
            }
            ready!(self.poll_exchange(cx))?;
        }
    }

    /// Sends the outbox and reads what has arrived. A failed write is left for the read to report,
    /// because the server's last error explains more than "broken pipe" does.
    pub fn poll_exchange(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), Error>> {
        if let Poll::Ready(Err(_)) = self.poll_flush(cx) {
            self.outbox.clear();
        }
        self.poll_fill(cx)
    }

    /// Waits for the next frame that answers what we sent. It drops notices, and turns an
    /// ErrorResponse into an `Err`.
    pub async fn receive(&mut self) -> Result<(u8, Bytes), Error> {
        loop {
            let (frame_tag, mut body) = poll_fn(|cx| self.poll_frame(cx)).await?;
            match frame_tag {
                tag::ERROR_RESPONSE => return Err(ServerMessage::parse(&body).into()),
                tag::PARAMETER_STATUS => self.record_parameter(&body),
                tag::BACKEND_KEY_DATA => self.backend_pid = body.try_get_u32().unwrap_or(0),
                tag::NOTICE_RESPONSE | tag::NOTIFICATION_RESPONSE => {}
                _ => return Ok((frame_tag, body)),
            }
        }
    }

    /// Reads the body of a ParameterStatus, in which a NUL ends both the name and the value.
    fn record_parameter(&mut self, body: &[u8]) {
        let mut parts = body
            .split(|&byte| byte == 0)
            .map(|part| String::from_utf8_lossy(part).into_owned());
        if let Some(name) = parts.next()
            && let Some(value) = parts.next()
            && self.parameters.len() < MAX_PARAMETERS
        {
            self.parameters.insert(name, value);
        }
    }

    /// Sends Terminate, so that the server logs no lost connection. It never waits.
    pub fn close(mut self) {
        frontend::terminate(&mut self.outbox);
        let _ = self.poll_flush(&mut Context::from_waker(Waker::noop()));
    }
}
