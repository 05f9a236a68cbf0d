//! Shows how a run is going: in the live view where that can be drawn, and else in plain lines.

use std::io::{IsTerminal, stderr};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use nix::unistd::{getpgrp, tcgetpgrp};

use super::terminal::{self, say};
use crate::measure::Snapshot;
use crate::model::{Phase, RunId};
use crate::render::frame::{Screen, frame};
use crate::render::progress_lines::{ProgressLines, event_line};

const REDRAW_INTERVAL: Duration = Duration::from_millis(250);

pub struct ProgressDisplay {
    shows_progress: bool,
    view: Option<LiveView>,
    /// Each step of `capacity` is a run of its own, which starts again at 0.
    run: Option<RunId>,
    lines: ProgressLines,
    events_seen: u64,
}

impl ProgressDisplay {
    /// Without `shows_progress`, it tells only of events.
    pub fn new(shows_progress: bool) -> ProgressDisplay {
        ProgressDisplay {
            shows_progress,
            view: if shows_progress {
                LiveView::open()
            } else {
                None
            },
            run: None,
            lines: ProgressLines::default(),
            events_seen: 0,
        }
    }

    pub fn show(&mut self, run: &Snapshot) {
        if self.run != Some(run.info.id) {
            self.run = Some(run.info.id);
            self.lines = ProgressLines::default();
            self.events_seen = 0;
        }
        let new_events = run.events.since(self.events_seen);
        self.events_seen = run.events.total();
        if let Some(view) = &mut self.view
            && view.show(run)
        {
            return;
        }
        for event in new_events {
            if event.kind.is_shown() {
                say(&event_line(event));
            }
        }
        if self.shows_progress
            && let Some(line) = self.lines.follow(run)
        {
            say(&line);
        }
    }
}

struct LiveView {
    has_color: bool,
    redraw_due: Instant,
    /// This is set when the process goes on after Ctrl-Z.
    was_suspended: Arc<AtomicBool>,
}

impl LiveView {
    /// Returns `None` unless standard error is a terminal that can move its cursor.
    fn open() -> Option<LiveView> {
        let terminal_type = std::env::var_os("TERM").unwrap_or_default();
        if terminal_type.is_empty() || terminal_type == "dumb" || !stderr().is_terminal() {
            return None;
        }
        let was_suspended = Arc::default();
        signal_hook::flag::register(signal_hook::consts::SIGCONT, Arc::clone(&was_suspended))
            .ok()?;
        Some(LiveView {
            has_color: std::env::var_os("NO_COLOR").unwrap_or_default().is_empty(),
            redraw_due: Instant::now(),
            was_suspended,
        })
    }

    /// Returns false if the terminal is not ours alone at the moment, or does not tell its size.
    fn show(&mut self, run: &Snapshot) -> bool {
        if self.was_suspended.swap(false, Relaxed) {
            terminal::abandon_view();
        }
        let is_in_background = tcgetpgrp(stderr()).is_ok_and(|foreground| foreground != getpgrp());
        // A rehearsal starts its command only after the copy.
        let is_before_command =
            run.rehearsal.is_some() && run.phases.iter().all(|span| span.phase != Phase::Load);
        let command_prints =
            !run.plan().load_command.is_empty() && run.capacity.is_none() && !is_before_command;
        if command_prints && run.rehearsal.is_some() {
            terminal::abandon_view();
        }
        if is_in_background || command_prints {
            return false;
        }
        let Some((width, height)) = terminal_size::terminal_size_of(stderr()) else {
            return false;
        };
        if Instant::now() >= self.redraw_due {
            self.redraw_due = Instant::now() + REDRAW_INTERVAL;
            let screen = Screen {
                width: width.0.into(),
                height: height.0.into(),
                has_color: self.has_color,
            };
            terminal::draw_view(frame(run, screen));
        }
        true
    }
}
