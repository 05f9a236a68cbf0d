//! Decides when `--read auto` pauses. [`Positions`](crate::measure::Positions) says how long it may.
//!
//! The walsender makes one send for each message. Over TCP each becomes a packet of its own, which
//! costs more than decoding the row did. The kernel joins messages only while they queue on the
//! sender's side. So a reader that is far behind makes its receive buffer small, and reads no
//! message until that has waited for some milliseconds. A buffer that small would slow a distant
//! link or large messages down, and neither gets it. A distant link has its [window](super::window)
//! limited instead.

use std::time::Duration;

/// A larger read shows that the server had more waiting.
const SMALL_READ_BYTES: usize = 8 << 10;
/// Without a queue, a pause saves mostly our own CPU, and a longer one saves no more.
const LONGEST_TCP_PAUSE: Duration = Duration::from_millis(1);
/// A Unix socket joins nothing, and stops its sender after about 280 messages.
const LONGEST_UNIX_PAUSE: Duration = Duration::from_micros(150);
/// That many small messages are at least this much, so a smaller read has stopped no sender.
const SMALL_UNIX_READ_BYTES: usize = 24 << 10;

/// Linux doubles these sizes. A smaller buffer would not hold one packet of the loopback device,
/// whose sender then stalls for 200 ms.
const SMALL_BUFFER_BYTES: usize = 64 << 10;
const LARGE_BUFFER_BYTES: usize = 512 << 10;
/// Messages of [`USUAL_MESSAGE_BYTES`] wait this long, and larger ones less. That overfills the small
/// buffer, but not the sender's own, which would stop the walsender.
const LONGEST_WAIT: Duration = Duration::from_millis(12);
const USUAL_MESSAGE_BYTES: usize = 128;
/// Larger messages fill their packets without a queue.
pub const LARGEST_MESSAGE_BYTES: usize = 1024;
/// A server that is further away than this is a distant one.
pub const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(1);
/// The mean size of a message is taken over at least this many.
const MESSAGES_FOR_MEAN: usize = 256;
/// A queue is begun once a pause may be this long, and given up when it may be only a third of that.
const PAUSE_FOR_QUEUE: Duration = Duration::from_millis(3);

/// What the last read brought, and how things stand.
#[derive(Clone, Copy, Default)]
pub struct LastRead {
    pub bytes: usize,
    pub messages: usize,
    /// How long ago the server sent the newest of those.
    pub age: Option<Duration>,
    pub round_trip: Duration,
    /// A pause of this length is a small share of the lag of whatever it could hold up.
    pub allowed_pause: Duration,
    /// This delay is a small share of the lag of what is being read now. Unlike `allowed_pause`, it
    /// does not depend on how much WAL follows.
    pub slight_delay: Duration,
}

pub struct ReadPacing {
    is_tcp: bool,
    is_buffer_small: bool,
    /// The sender may still use the room that a larger buffer had promised it. A long pause before
    /// it has would lose packets.
    promised_bytes: usize,
    bytes: usize,
    messages: usize,
    mean_message_bytes: usize,
}

impl ReadPacing {
    pub fn new(is_tcp: bool) -> Self {
        ReadPacing {
            is_tcp,
            is_buffer_small: false,
            promised_bytes: 0,
            bytes: 0,
            messages: 0,
            mean_message_bytes: usize::MAX,
        }
    }

    /// Returns the pause before the next read. `resize` sets the size of the receive buffer, and
    /// returns the size that it had.
    pub fn pause(&mut self, read: LastRead, resize: impl FnOnce(usize) -> usize) -> Duration {
        self.count(read);
        let is_trickle = (1..SMALL_READ_BYTES).contains(&read.bytes);
        let may_queue = self.is_tcp
            && read.round_trip <= LONGEST_ROUND_TRIP
            && self.mean_message_bytes <= LARGEST_MESSAGE_BYTES;
        // Messages that are older than the wait come out of a queue already, which a small buffer would stall.
        let needs_queue = is_trickle && read.age.is_some_and(|age| age < LONGEST_WAIT);
        if !self.is_buffer_small
            && may_queue
            && needs_queue
            && read.allowed_pause >= PAUSE_FOR_QUEUE
        {
            self.is_buffer_small = true;
            self.promised_bytes = resize(SMALL_BUFFER_BYTES);
        } else if self.is_buffer_small && (!may_queue || read.allowed_pause < PAUSE_FOR_QUEUE / 3) {
            self.is_buffer_small = false;
            resize(LARGE_BUFFER_BYTES);
        }

        if self.is_buffer_small && self.promised_bytes == 0 {
            let share = USUAL_MESSAGE_BYTES as f64
                / self.mean_message_bytes.max(USUAL_MESSAGE_BYTES) as f64;
            let wait = LONGEST_WAIT.mul_f64(share).min(read.allowed_pause);
            return wait.saturating_sub(read.age.unwrap_or(wait));
        }

        if self.is_tcp && is_trickle {
            return read.allowed_pause.min(LONGEST_TCP_PAUSE);
        }
        if !self.is_tcp && (1..SMALL_UNIX_READ_BYTES).contains(&read.bytes) {
            return read.allowed_pause.min(LONGEST_UNIX_PAUSE);
        }
        Duration::ZERO
    }

    fn count(&mut self, read: LastRead) {
        self.promised_bytes = self.promised_bytes.saturating_sub(read.bytes);
        self.bytes += read.bytes;
        self.messages += read.messages;
        if self.messages >= MESSAGES_FOR_MEAN
            || self.bytes >= MESSAGES_FOR_MEAN * LARGEST_MESSAGE_BYTES
        {
            self.mean_message_bytes = self.bytes / self.messages.max(1);
            (self.bytes, self.messages) = (0, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MILLISECOND: Duration = Duration::from_millis(1);
    /// A reader that is far behind gets one small message at a time from a server nearby.
    const TRICKLE: LastRead = LastRead {
        bytes: 128,
        messages: 1,
        age: Some(MILLISECOND),
        round_trip: Duration::from_micros(100),
        allowed_pause: Duration::from_millis(25),
        slight_delay: Duration::from_millis(25),
    };

    /// Returns the last pause of a thousand such reads, and each size that the buffer was given.
    fn after_many(pacing: &mut ReadPacing, read: LastRead) -> (Duration, Vec<usize>) {
        let (mut pause, mut sizes) = (Duration::ZERO, Vec::new());
        for _ in 0..1000 {
            pause = pacing.pause(read, |bytes| {
                sizes.push(bytes);
                128 << 10
            });
        }
        (pause, sizes)
    }

    #[test]
    fn a_backlog_is_queued_once_the_former_window_is_used_up_and_for_as_long_as_it_lasts() {
        let mut pacing = ReadPacing::new(true);
        assert_eq!(
            after_many(&mut pacing, TRICKLE),
            (LONGEST_TCP_PAUSE, vec![SMALL_BUFFER_BYTES])
        );
        assert_eq!(
            after_many(&mut pacing, TRICKLE),
            (LONGEST_WAIT - MILLISECOND, vec![])
        );
        for (read, expected) in [
            (
                LastRead {
                    bytes: 512,
                    ..TRICKLE
                },
                LONGEST_WAIT / 4 - MILLISECOND,
            ),
            (
                LastRead {
                    allowed_pause: 2 * MILLISECOND,
                    ..TRICKLE
                },
                MILLISECOND,
            ),
            (
                LastRead {
                    age: Some(LONGEST_WAIT),
                    ..TRICKLE
                },
                Duration::ZERO,
            ),
            (
                LastRead {
                    age: None,
                    ..TRICKLE
                },
                Duration::ZERO,
            ),
        ] {
            assert_eq!(after_many(&mut pacing, read), (expected, vec![]));
        }
        let caught_up = LastRead {
            allowed_pause: Duration::ZERO,
            ..TRICKLE
        };
        assert_eq!(
            after_many(&mut pacing, caught_up),
            (Duration::ZERO, vec![LARGE_BUFFER_BYTES])
        );
    }

    #[test]
    fn a_distant_server_large_or_old_messages_a_flood_and_a_unix_socket_keep_their_buffer() {
        for (is_tcp, read, expected) in [
            (
                true,
                LastRead {
                    age: Some(LONGEST_WAIT),
                    ..TRICKLE
                },
                LONGEST_TCP_PAUSE,
            ),
            (
                true,
                LastRead {
                    round_trip: 2 * MILLISECOND,
                    ..TRICKLE
                },
                LONGEST_TCP_PAUSE,
            ),
            (
                true,
                LastRead {
                    bytes: 4000,
                    ..TRICKLE
                },
                LONGEST_TCP_PAUSE,
            ),
            (
                true,
                LastRead {
                    bytes: 128_000,
                    messages: 1000,
                    ..TRICKLE
                },
                Duration::ZERO,
            ),
            (
                true,
                LastRead {
                    bytes: 0,
                    messages: 0,
                    ..TRICKLE
                },
                Duration::ZERO,
            ),
            (false, TRICKLE, LONGEST_UNIX_PAUSE),
        ] {
            assert_eq!(
                after_many(&mut ReadPacing::new(is_tcp), read),
                (expected, vec![])
            );
        }
    }
}
