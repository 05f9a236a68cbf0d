//! A timer that wakes a writer on time, and lets the other writers of its thread go on meanwhile.
//! tokio's own ticks only once a millisecond, which is all that systems other than Linux get.

use std::io;
use std::time::Duration;

#[cfg(target_os = "linux")]
use {
    nix::sys::timerfd::{ClockId, Expiration, TimerFd, TimerFlags, TimerSetTimeFlags},
    std::os::fd::{AsFd, AsRawFd, RawFd},
    tokio::io::{Interest, unix::AsyncFd},
};

#[cfg(target_os = "linux")]
pub struct PreciseTimer {
    readiness: AsyncFd<RawFd>,
    timer: TimerFd,
}

#[cfg(target_os = "linux")]
impl PreciseTimer {
    #[allow(unsafe_code)]
    pub fn new() -> io::Result<PreciseTimer> {
        let flags = TimerFlags::TFD_NONBLOCK | TimerFlags::TFD_CLOEXEC;
        let timer = TimerFd::new(ClockId::CLOCK_MONOTONIC, flags)?;
        let descriptor = timer.as_fd().as_raw_fd();
        // SAFETY: `timer` owns the descriptor, is never replaced, and is dropped after `readiness`.
        let readiness = unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?;
        Ok(PreciseTimer { readiness, timer })
    }

    /// A sleep that was cancelled can end the next one early, so look at the clock afterwards.
    pub async fn sleep(&self, duration: Duration) -> io::Result<()> {
        // A time of zero would stop the timer.
        let expiration = Expiration::OneShot(duration.max(Duration::from_nanos(1)).into());
        // The timer is never read: setting it forgets its last expiry, and tokio reports each new one.
        self.timer.set(expiration, TimerSetTimeFlags::empty())?;
        self.readiness.readable().await?.clear_ready();
        Ok(())
    }
}

#[cfg(not(target_os = "linux"))]
pub struct PreciseTimer;

#[cfg(not(target_os = "linux"))]
impl PreciseTimer {
    pub fn new() -> io::Result<PreciseTimer> {
        Ok(PreciseTimer)
    }

    pub async fn sleep(&self, duration: Duration) -> io::Result<()> {
        tokio::time::sleep(duration).await;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Instant;

    use super::*;

    #[tokio::test]
    async fn every_sleep_ends_none_early_and_a_long_one_holds_up_no_other() {
        let (long, short) = (PreciseTimer::new().unwrap(), PreciseTimer::new().unwrap());
        let short_sleeps = async {
            for micros in [300, 0, 1500, 300] {
                let began = Instant::now();
                short.sleep(Duration::from_micros(micros)).await.unwrap();
                assert!(began.elapsed() >= Duration::from_micros(micros));
            }
        };
        tokio::select! {
            biased;
            _ = long.sleep(Duration::from_secs(60)) => panic!("the short sleeps never ended"),
            () = short_sleeps => {}
        }
    }
}
