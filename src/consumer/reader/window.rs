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
const OVERSHOOT_STEPS: f64 = 2.0;
/// A queue is begun only with this much room to spare, so that it is not given up again at once.
const SPARE_STEPS: f64 = 0.5;
/// However old the backlog is, a longer mean queue gains nothing, and is drained.
const LONGEST_QUEUE_STEPS: f64 = 4.0;
/// At a lower rate, a packet for each message costs the walsender little.
const FEWEST_MESSAGES_PER_SECOND: f64 = 10_000.0;
/// The server makes a TLS record of each message, which adds this much in TLS 1.3.
const TLS_RECORD_BYTES: usize = 22;
/// A queue of the wrong length is put right over this many steps. With fewer, it swings.
const STEPS_TO_CORRECT: f64 = 2.0;
/// A step leaves at least this share of the window, so a lull in the stream does not close it.
const LEAST_KEPT_SHARE: f64 = 0.75;
/// A queue that is too long makes the window grow this much in each step, as TCP's
/// own does at its fastest. A window that is opened all at once takes long to get back.
const DRAINING_FACTOR: f64 = 2.0;
/// A window this many times as large as is needed holds nothing back, and so grows no further.
const AMPLE_FACTOR: f64 = 4.0;
/// The share of each step's correction that is kept in [`ReceiveWindow::round_trip_share`].
const LEARNING_RATE: f64 = 0.2;
/// If a proxy makes most of the distance, no window makes a queue, and learning must stop somewhere.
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

/// How the walsender sent the messages of a step.
struct Flow {
    bytes_per_second: f64,
    /// For how long they were queued, on average.
    queued_seconds: f64,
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

    /// Sums the step up after its `last` read. Returns `None` if its messages were too few or too
    /// large to gain from a queue.
    fn flow(&self, last: LastRead, now: Instant) -> Option<Flow> {
        // This is the time from the sending of the step's first message to that of its last.
        let sending = (now - self.began + self.first_age).saturating_sub(last.age?);
        let fewest_messages = sending.as_secs_f64() * FEWEST_MESSAGES_PER_SECOND;
        if sending.is_zero()
            || (self.messages as f64) < fewest_messages
            || self.bytes > self.messages * LARGEST_MESSAGE_BYTES
        {
            return None;
        }
        let mean_age = self.byte_seconds / self.bytes as f64;
        Some(Flow {
            bytes_per_second: self.bytes as f64 / sending.as_secs_f64(),
            queued_seconds: (mean_age - last.round_trip.as_secs_f64() / 2.0).max(0.0),
        })
    }
}

fn step_length(read: LastRead) -> Duration {
    read.round_trip.max(SHORTEST_STEP)
}

/// Returns the longest mean queue, in steps, of which no message would show in the lag.
fn room_for_queue(read: LastRead) -> f64 {
    read.slight_delay.div_duration_f64(step_length(read)) - OVERSHOOT_STEPS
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
        let spare_steps = if was_limited { 0.0 } else { SPARE_STEPS };
        let may_queue = read.round_trip > LONGEST_ROUND_TRIP
            && read.allowed_pause >= step_length(read).mul_f64(MEAN_QUEUE_STEPS)
            && room_for_queue(read) >= MEAN_QUEUE_STEPS + spare_steps;
        if may_queue {
            self.add_to_step(read, now);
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

    /// Counts a read, and chooses a new limit if that ends the step.
    fn add_to_step(&mut self, read: LastRead, now: Instant) {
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
        let (lasted, length) = (now - step.began, step_length(read));
        if (lasted >= length && read.age.is_some()) || lasted >= 2 * length {
            self.limit_bytes = match step.flow(read, now) {
                Some(flow) => self.next_limit(flow, read),
                None => None,
            };
            self.step = Step::after(read, now);
        }
    }

    /// Returns the limit for the next step, if it has one.
    fn next_limit(&mut self, flow: Flow, last: LastRead) -> Option<f64> {
        let queued_steps = flow.queued_seconds / step_length(last).as_secs_f64();
        let correction = (queued_steps - MEAN_QUEUE_STEPS) / STEPS_TO_CORRECT;
        let round_trip = last.round_trip.as_secs_f64() * self.round_trip_share;
        let needed = flow.bytes_per_second * round_trip * (1.0 + correction);
        let is_too_long = queued_steps > room_for_queue(last).min(LONGEST_QUEUE_STEPS);

        let Some(former) = self.limit_bytes else {
            if is_too_long {
                return None;
            }
            return Some(needed);
        };
        if is_too_long {
            let draining = needed.max(former) * DRAINING_FACTOR;
            return Some(draining.min(needed * AMPLE_FACTOR).max(former));
        }
        if needed < former * LEAST_KEPT_SHARE {
            // The former window was too large to tell anything about the round trip.
            return Some(former * LEAST_KEPT_SHARE);
        }
        let share = self.round_trip_share * (1.0 + LEARNING_RATE * correction);
        self.round_trip_share = share.clamp(LEAST_ROUND_TRIP_SHARE, 1.0);
        Some(needed)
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
        /// It carries a tenth of the usual during these ticks.
        congested: (usize, usize),
        record_bytes: usize,
        /// What the reader knows beside the bytes that it gets.
        knows: LastRead,
    }

    fn link(round_trip_millis: u32) -> Link {
        Link {
            one_way_ticks: round_trip_millis as usize / 2,
            messages_per_tick: usize::MAX,
            congested: (0, 0),
            record_bytes: 0,
            knows: LastRead {
                round_trip: round_trip_millis * TICK,
                allowed_pause: Duration::from_secs(1),
                slight_delay: 4 * (round_trip_millis * TICK).max(SHORTEST_STEP),
                ..LastRead::default()
            },
        }
    }

    /// What was read in the second half of a simulation.
    #[derive(Debug)]
    struct Drained {
        messages_per_tick: usize,
        mean_queued_ticks: usize,
        most_queued_ticks: usize,
    }

    /// Simulates 6 s of a backlog.
    fn drain(link: Link) -> Drained {
        const TICKS: usize = 6000;
        let zero = Instant::now();
        let mut window = ReceiveWindow::new(link.record_bytes > 0);
        let mut offered = OPEN_WINDOW_BYTES;
        // The queue holds the tick in which each message was sent.
        let mut queue = VecDeque::new();
        let mut outward = VecDeque::from(vec![Vec::new(); link.one_way_ticks]);
        let mut answers = VecDeque::from(vec![(0, offered); link.one_way_ticks]);
        let (mut in_flight, mut queued_ticks) = (0, Vec::new());
        for tick in 0..TICKS {
            let rate = if queue.is_empty() { UNQUEUED } else { QUEUED };
            queue.resize((queue.len() + rate).min(SEND_BUFFER_MESSAGES), tick);
            let (acknowledged, bytes) = answers.pop_front().unwrap();
            in_flight -= acknowledged;
            let room = (bytes / (MESSAGE_BYTES + link.record_bytes)).saturating_sub(in_flight);
            let mut count = queue.len().min(room).min(link.messages_per_tick);
            if (link.congested.0..link.congested.1).contains(&tick) {
                count = count.min(QUEUED / 10);
            }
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
            if tick >= TICKS / 2 {
                queued_ticks.extend(arrived.iter().map(|sent| tick - sent - link.one_way_ticks));
            }
        }
        Drained {
            messages_per_tick: queued_ticks.len() / (TICKS / 2),
            mean_queued_ticks: queued_ticks.iter().sum::<usize>() / queued_ticks.len(),
            most_queued_ticks: *queued_ticks.iter().max().unwrap(),
        }
    }

    #[test]
    fn a_short_queue_is_kept_at_any_distance_with_tls_a_misjudged_round_trip_and_after_congestion()
    {
        let mut cases = vec![link(2), link(6), link(20), link(60)];
        cases.push(Link {
            record_bytes: TLS_RECORD_BYTES,
            ..link(20)
        });
        cases.push(Link {
            knows: link(4).knows,
            ..link(2)
        });
        cases.push(Link {
            congested: (1500, 2500),
            ..link(20)
        });
        for (number, case) in cases.into_iter().enumerate() {
            let drained = drain(case);
            let step = step_length(case.knows).as_millis() as usize;
            let case = format!("case {number}: {drained:?}");
            assert!(drained.messages_per_tick >= QUEUED * 9 / 10, "{case}");
            assert!(drained.mean_queued_ticks <= step * 8 / 10, "{case}");
            assert!(drained.most_queued_ticks <= 2 * step, "{case}");
        }
    }

    #[test]
    fn a_round_trip_that_has_grown_since_it_was_measured_neither_slows_an_old_backlog_nor_queues_it_long()
     {
        let mut grown = link(30);
        grown.knows.round_trip = 4 * TICK;
        grown.knows.slight_delay = Duration::from_secs(60);
        let drained = drain(grown);
        assert!(drained.messages_per_tick >= QUEUED * 9 / 10, "{drained:?}");
        assert!(drained.mean_queued_ticks <= 40, "{drained:?}");
    }

    #[test]
    fn a_slow_link_is_kept_full() {
        for messages_per_tick in [5, 50, 200] {
            let slow = Link {
                messages_per_tick,
                ..link(20)
            };
            assert!(drain(slow).messages_per_tick >= messages_per_tick * 99 / 100);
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
            ("hardly behind", |read| read.slight_delay = 49 * TICK),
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
            // A quarter less than the 240 kB of a round trip begins a queue.
            assert_eq!(first / 1000, 180);
            let mut read = STEADY;
            change(&mut read);
            let last = offers(&mut window, &mut now, read).pop();
            assert_eq!(last, Some(OPEN_WINDOW_BYTES), "{name}");
            assert!(offers(&mut window, &mut now, read).is_empty(), "{name}");
        }
    }

    #[test]
    fn a_limit_is_begun_only_with_room_to_spare_and_is_kept_without() {
        let (mut window, mut now) = (ReceiveWindow::new(false), Instant::now());
        let tight = LastRead {
            slight_delay: 55 * TICK,
            ..STEADY
        };
        assert!(offers(&mut window, &mut now, tight).is_empty());
        offers(&mut window, &mut now, STEADY);
        let last = offers(&mut window, &mut now, tight).pop();
        assert!(last.is_some_and(|bytes| bytes < OPEN_WINDOW_BYTES));
    }

    #[test]
    fn a_queue_that_is_about_to_show_begins_no_limit_and_doubles_one_until_it_is_ample() {
        let (mut window, mut now) = (ReceiveWindow::new(false), Instant::now());
        let aged = |ticks: u32| LastRead {
            age: Some(ticks * TICK),
            ..STEADY
        };
        let kilobytes = |offers: Vec<usize>| -> Vec<usize> {
            offers.iter().map(|bytes| (bytes + 500) / 1000).collect()
        };
        assert!(offers(&mut window, &mut now, aged(40)).is_empty());
        let mut window = ReceiveWindow::new(false);
        // With this queue, 360 kB are needed.
        window.limit_bytes = Some(240_000.0);
        let windows = kilobytes(offers(&mut window, &mut now, aged(40)));
        assert_eq!(windows, [240, 720, 1440]);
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
