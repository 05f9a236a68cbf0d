//! The signals that start and stop a run's threads.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::sync::{Notify, SetOnce};
use tokio_util::sync::CancellationToken;

#[derive(Clone)]
pub struct RunControl {
    pub load: Arc<LoadControl>,
    pub stop_reading: CancellationToken,
    pub stop_polling: CancellationToken,
    /// This wakes the supervisor when a reader has reached the place where it was told to stop.
    pub reader_is_done: Arc<Notify>,
}

impl RunControl {
    pub fn new(load_duration: Option<Duration>) -> RunControl {
        RunControl {
            load: Arc::new(LoadControl::new(load_duration)),
            stop_reading: CancellationToken::new(),
            stop_polling: CancellationToken::new(),
            reader_is_done: Arc::default(),
        }
    }

    /// Ends the load and the readers at once. Any thread may call it.
    pub fn abort_run(&self) {
        self.load.end_now();
        self.load.abandon.cancel();
        self.stop_reading.cancel();
    }
}

/// Starts and stops the writers of all loads.
pub struct LoadControl {
    /// When the load starts. This is the zero of the run's clock, and of every due time.
    pub start: SetOnce<Instant>,
    /// Nothing that is due from this many seconds on is sent. It holds the bits of an `f64`.
    end: AtomicU64,
    /// When this is cancelled, the end has come, and writers finish what they have begun.
    pub ended: CancellationToken,
    /// When this is cancelled, writers drop their connections at once.
    pub abandon: CancellationToken,
    answers: AtomicU64,
    /// The guards have seen the slots recently enough for writers to go on until then.
    guarded_until: Mutex<Option<Instant>>,
}

impl LoadControl {
    fn new(duration: Option<Duration>) -> LoadControl {
        let end = duration.map_or(f64::INFINITY, |duration| duration.as_secs_f64());
        LoadControl {
            start: SetOnce::new(),
            end: AtomicU64::new(end.to_bits()),
            ended: CancellationToken::new(),
            abandon: CancellationToken::new(),
            answers: AtomicU64::new(0),
            guarded_until: Mutex::new(None),
        }
    }

    /// Returns what the run's clock shows at `now`, which is zero until the load starts.
    pub fn elapsed(&self, now: Instant) -> Duration {
        self.start
            .get()
            .map_or(Duration::ZERO, |start| now - *start)
    }

    pub fn end_seconds(&self) -> f64 {
        f64::from_bits(self.end.load(Relaxed))
    }

    /// Ends the load now, unless it has ended before.
    pub fn end_now(&self) {
        let elapsed = self.elapsed(Instant::now()).as_secs_f64();
        // The bits of positive floats sort as the floats do.
        self.end.fetch_min(elapsed.to_bits(), Relaxed);
        self.ended.cancel();
    }

    /// Lets writers go on until `until` or, with `None`, makes them pause.
    pub fn set_guarded_until(&self, until: Option<Instant>) {
        *self.guarded_until.lock() = until;
    }

    /// Whether a writer may write. While the guards are blind, none may.
    pub fn is_guarded(&self, now: Instant) -> bool {
        self.guarded_until.lock().is_some_and(|until| now < until)
    }

    pub fn count_answer(&self) {
        self.answers.fetch_add(1, Relaxed);
    }

    /// Returns a number that grows for as long as any writer gets answers.
    pub fn answers(&self) -> u64 {
        self.answers.load(Relaxed)
    }
}
