//! Chooses the TCP window that `--read auto` offers a distant server while it is far behind.
//!
//! A walsender is fastest while its messages queue in its own socket, where the kernel joins them
//! (see [`pacing`](super::pacing)). Over a distance, the window sets the rate: one window arrives in
//! each round trip. So a window just as large as what the walsender sends in a round trip keeps a
//! queue as it is, a smaller one lengthens it, and a larger one drains it.
//!
//! Each message says when it was sent. That gives the walsender's rate, and the time that messages
//! spend in the queue. The window is chosen anew in steps, to keep that time at half a step. A
//! queue that has another cause, such as a slow link or reader, makes the window too large to matter.

use std::time::{Duration, Instant};

use super::pacing::{LARGEST_MESSAGE_BYTES, LONGEST_ROUND_TRIP, LastRead};
use crate::connect::tcp_window::OPEN_WINDOW_BYTES;

/// A step lasts one round trip, and at least this long, so that it spans several reads.
const SHORTEST_STEP: Duration = Duration::from_millis(10);
/// The aim is that messages are queued for this long on average.
const MEAN_QUEUE_STEPS: f64 = 0.5;
/// Packets travel in bursts, and a new window takes a round trip to have an effect. So a message can
/// be queued for this much longer than the mean of the step before it.
const OVERSHOOT_STEPS: u32 = 2;
/// At a lower rate, a packet for each message costs the walsender little.
const FEWEST_MESSAGES_PER_SECOND: f64 = 10_000.0;
/// The server makes a TLS record of each message, which adds this much in TLS 1.3.
const TLS_RECORD_BYTES: usize = 22;
/// A window takes a round trip to have an effect, so a queue of the wrong length is put right over
/// this many steps. With fewer, it swings.
const STEPS_TO_CORRECT: f64 = 2.0;
/// A step leaves at least this share of the window, so a lull in the stream does not close it.
const LEAST_KEPT_SHARE: f64 = 0.75;
/// A queue that is about to show in the lag makes the window grow this much in each step, as TCP's
/// own does at its fastest. A window that is opened all at once takes long to get back.
const DRAINING_FACTOR: f64 = 2.0;
/// The share of each step's correction that is kept in [`ReceiveWindow::round_trip_share`].
const LEARNING_RATE: f64 = 0.2;
const LEAST_ROUND_TRIP_SHARE: f64 = 0.25;

/// What has been read since a step began.
struct Step {
    began: Instant,
    /// How old the newest message was then.
    first_age: Duration,
    bytes: usize,
    messages: usize,
    /// The sum of each read's bytes times its age in seconds.
    byte_seconds: f64,
}

impl Step {
    /// Begins a step after `read`, unless that brought no whole message.
    fn after(read: LastRead, now: Instant) -> Option<Step> {
        Some(Step {
            began: now,
            first_age: read.age?,
            bytes: 0,
            messages: 0,
            byte_seconds: 0.0,
        })
    }
}

pub struct ReceiveWindow {
    /// What travels with each message, and is gone before it is counted as read.
    record_bytes: usize,
    step: Option<Step>,
    limit_bytes: Option<f64>,
    /// The measured round trip includes the time of a query. This share of it is the network's.
    round_trip_share: f64,
}

impl ReceiveWindow {
    pub fn new(is_encrypted: bool) -> Self {
        ReceiveWindow {
            record_bytes: if is_encrypted { TLS_RECORD_BYTES } else { 0 },
            step: None,
            limit_bytes: None,
            round_trip_share: 1.0,
        }
    }

    /// Returns the window to offer after a read that ended at `now`, or `None` for as long as the
    /// socket is to be left alone.
    pub fn after_read(&mut self, read: LastRead, now: Instant) -> Option<usize> {
        let was_limited = self.limit_bytes.is_some();
        let length = read.round_trip.max(SHORTEST_STEP);
        let may_queue = read.round_trip > LONGEST_ROUND_TRIP
            && read.allowed_pause >= length.mul_f64(MEAN_QUEUE_STEPS)
            && read.slight_delay >= length * (1 + OVERSHOOT_STEPS);
        if may_queue {
            self.add_to_step(read, length, now);
        } else {
            self.step = None;
            self.limit_bytes = None;
        }
        match self.limit_bytes {
            Some(bytes) => Some(bytes as usize),
            None if was_limited => Some(OPEN_WINDOW_BYTES),
            None => None,
        }
    }

    /// Counts a read, and chooses a new limit if the step has lasted for its `length`.
    fn add_to_step(&mut self, read: LastRead, length: Duration, now: Instant) {
        let Some(step) = &mut self.step else {
            self.step = Step::after(read, now);
            return;
        };
        let age = read.age.unwrap_or(step.first_age);
        let bytes = read.bytes + read.messages * self.record_bytes;
        step.bytes += bytes;
        step.messages += read.messages;
        step.byte_seconds += bytes as f64 * age.as_secs_f64();
        // A read may end no message. If none does for long, they are few or very large.
        let lasted = now - step.began;
        if (lasted >= length && read.age.is_some()) || lasted >= 2 * length {
            self.limit_bytes = self.next_limit(read, length, now);
            self.step = Step::after(read, now);
        }
    }

    /// Ends the step with its `last` read, and returns the limit for the next, if it has one.
    fn next_limit(&mut self, last: LastRead, length: Duration, now: Instant) -> Option<f64> {
        let step = self.step.take()?;
        // This is the time from the sending of the step's first message to that of its last.
        let sending = (now - step.began + step.first_age).saturating_sub(last.age?);
        let fewest_messages = sending.as_secs_f64() * FEWEST_MESSAGES_PER_SECOND;
        if sending.is_zero()
            || (step.messages as f64) < fewest_messages
            || step.bytes > step.messages * LARGEST_MESSAGE_BYTES
        {
            return None;
        }
        let round_trip = last.round_trip.as_secs_f64();
        let mean_age = step.byte_seconds / step.bytes as f64;
        let queued_seconds = (mean_age - round_trip / 2.0).max(0.0);

        let correction =
            (queued_seconds / length.as_secs_f64() - MEAN_QUEUE_STEPS) / STEPS_TO_CORRECT;
        let share = self.round_trip_share * (1.0 + LEARNING_RATE * correction);
        self.round_trip_share = share.clamp(LEAST_ROUND_TRIP_SHARE, 1.0);
        let bytes_per_second = step.bytes as f64 / sending.as_secs_f64();
        let limit = bytes_per_second * round_trip * self.round_trip_share * (1.0 + correction);
        let longest_mean = last.slight_delay - length * OVERSHOOT_STEPS;
        if queued_seconds > longest_mean.as_secs_f64() {
            let former = self.limit_bytes?;
            let draining = limit.max(former) * DRAINING_FACTOR;
            return Some(draining.min(OPEN_WINDOW_BYTES as f64));
        }
        Some(limit.max(self.limit_bytes.unwrap_or(0.0) * LEAST_KEPT_SHARE))
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    const TICK: Duration = Duration::from_millis(1);
    const MESSAGE_BYTES: usize = 120;
    /// A walsender sends this many messages in a tick, without a queue and with one.
    const UNQUEUED: usize = 100;
    const QUEUED: usize = 280;
    const SEND_BUFFER_MESSAGES: usize = 30_000;

    #[derive(Clone, Copy)]
    struct Link {
        one_way_ticks: usize,
        messages_per_tick: usize,
        record_bytes: usize,
        /// What the reader knows beside the bytes that it gets.
        knows: LastRead,
    }

    fn link(round_trip_millis: u32) -> Link {
        Link {
            one_way_ticks: round_trip_millis as usize / 2,
            messages_per_tick: usize::MAX,
            record_bytes: 0,
            knows: LastRead {
                round_trip: round_trip_millis * TICK,
                allowed_pause: Duration::from_secs(1),
                slight_delay: Duration::from_secs(1),
                ..LastRead::default()
            },
        }
    }

    /// Simulates 6 s of a backlog. Returns the messages read in each tick of the second half, and
    /// the longest that one of them was queued, in ticks.
    fn drain(link: Link) -> (usize, usize) {
        const TICKS: usize = 6000;
        let zero = Instant::now();
        let mut window = ReceiveWindow::new(link.record_bytes > 0);
        let mut offered = OPEN_WINDOW_BYTES;
        // The queue holds the tick in which each message was sent.
        let mut queue = VecDeque::new();
        let mut outward = VecDeque::from(vec![Vec::new(); link.one_way_ticks]);
        let mut answers = VecDeque::from(vec![(0, offered); link.one_way_ticks]);
        let (mut in_flight, mut total, mut longest) = (0, 0, 0);
        for tick in 0..TICKS {
            let rate = if queue.is_empty() { UNQUEUED } else { QUEUED };
            queue.resize((queue.len() + rate).min(SEND_BUFFER_MESSAGES), tick);
            let (acknowledged, bytes) = answers.pop_front().unwrap();
            in_flight -= acknowledged;
            let room = (bytes / (MESSAGE_BYTES + link.record_bytes)).saturating_sub(in_flight);
            let count = queue.len().min(room).min(link.messages_per_tick);
            in_flight += count;
            outward.push_back(queue.drain(..count).collect());

            let arrived: Vec<usize> = outward.pop_front().unwrap();
            let read = LastRead {
                bytes: arrived.len() * MESSAGE_BYTES,
                messages: arrived.len(),
                age: arrived.last().map(|sent| (tick - sent) as u32 * TICK),
                ..link.knows
            };
            let now = zero + tick as u32 * TICK;
            offered = window.after_read(read, now).unwrap_or(offered);
            answers.push_back((arrived.len(), offered));
            if tick >= TICKS / 2 && !arrived.is_empty() {
                total += arrived.len();
                longest = longest.max(tick - arrived[0] - link.one_way_ticks);
            }
        }
        (total / (TICKS / 2), longest)
    }

    #[test]
    fn a_short_queue_is_kept_at_any_distance_with_tls_and_with_a_round_trip_that_is_misjudged() {
        let mut cases = vec![link(2), link(6), link(20), link(60)];
        cases.push(Link {
            record_bytes: TLS_RECORD_BYTES,
            ..link(20)
        });
        cases.push(Link {
            knows: link(4).knows,
            ..link(2)
        });
        for (number, case) in cases.into_iter().enumerate() {
            let (rate, longest) = drain(case);
            let step = case.knows.round_trip.max(SHORTEST_STEP).as_millis() as usize;
            assert!(rate >= QUEUED * 9 / 10, "case {number}: {rate}");
            assert!(longest <= 2 * step, "case {number}: {longest}");
        }
    }

    #[test]
    fn a_slow_link_is_kept_full() {
        for messages_per_tick in [5, 50, 200] {
            let slow = Link {
                messages_per_tick,
                ..link(20)
            };
            assert!(drain(slow).0 >= messages_per_tick * 99 / 100);
        }
    }

    /// A reader that is far behind gets 12 MB a second, with no queue, from 20 ms away.
    const STEADY: LastRead = LastRead {
        bytes: 12_000,
        messages: 100,
        age: Some(Duration::from_millis(10)),
        round_trip: Duration::from_millis(20),
        allowed_pause: Duration::from_millis(10),
        slight_delay: Duration::from_millis(60),
    };

    /// Returns the windows that were offered in 100 ms of such reads, without repetitions.
    fn offers(window: &mut ReceiveWindow, now: &mut Instant, read: LastRead) -> Vec<usize> {
        let mut offers = Vec::new();
        for _ in 0..100 {
            *now += TICK;
            offers.extend(window.after_read(read, *now));
        }
        offers.dedup();
        offers
    }

    #[test]
    fn the_window_is_opened_once_and_then_left_alone_wherever_a_queue_is_useless_or_would_show() {
        type Change = fn(&mut LastRead);
        let changes: [(&str, Change); 6] = [
            ("nearby", |read| read.round_trip = LONGEST_ROUND_TRIP),
            ("near the end", |read| read.allowed_pause -= TICK),
            ("hardly behind", |read| read.slight_delay -= TICK),
            ("few messages", |read| {
                (read.bytes, read.messages) = (1080, 9)
            }),
            ("large messages", |read| read.bytes *= 10),
            ("one huge message", |read| {
                (read.messages, read.age) = (0, None)
            }),
        ];
        for (name, change) in changes {
            let (mut window, mut now) = (ReceiveWindow::new(false), Instant::now());
            let first = offers(&mut window, &mut now, STEADY)[0];
            // That is less than the 240 kB of a round trip.
            assert_eq!(first / 1000, 171);
            let mut read = STEADY;
            change(&mut read);
            let last = offers(&mut window, &mut now, read).pop();
            assert_eq!(last, Some(OPEN_WINDOW_BYTES), "{name}");
            assert!(offers(&mut window, &mut now, read).is_empty(), "{name}");
        }
    }

    #[test]
    fn a_queue_that_is_about_to_show_doubles_the_window_in_each_step_and_never_begins_a_limit() {
        let (mut window, mut now) = (ReceiveWindow::new(false), Instant::now());
        let queued = LastRead {
            age: Some(31 * TICK),
            ..STEADY
        };
        assert!(offers(&mut window, &mut now, queued).is_empty());
        let on_aim = LastRead {
            age: Some(20 * TICK),
            ..STEADY
        };
        offers(&mut window, &mut now, on_aim);
        let windows = offers(&mut window, &mut now, queued);
        let [.., before, after] = windows[..] else {
            panic!("{windows:?}");
        };
        assert_eq!((100.0 * after as f64 / before as f64).round(), 200.0);
    }

    #[test]
    fn a_lull_takes_only_a_quarter_off_the_window_in_a_step() {
        let (mut window, mut now) = (ReceiveWindow::new(false), Instant::now());
        offers(&mut window, &mut now, STEADY);
        let lull = LastRead {
            bytes: 1320,
            messages: 11,
            ..STEADY
        };
        let windows = offers(&mut window, &mut now, lull);
        let [.., before, after] = windows[..] else {
            panic!("{windows:?}");
        };
        assert_eq!((100.0 * after as f64 / before as f64).round(), 75.0);
    }
}
