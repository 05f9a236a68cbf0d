//! The quantities that can be drawn over a run's timeline.

use super::cells::fractional_size;
use crate::model::Point;
use crate::model::units::{figure, seconds};

pub struct Series {
    pub name: &'static str,
    pub value: fn(&Point) -> Option<f64>,
    pub show: fn(f64) -> String,
}

impl Series {
    pub const fn named(self, name: &'static str) -> Series {
        Series { name, ..self }
    }
}

/// A stretch shorter than this, such as a run's last, holds too little for a rate.
const SHORTEST_SECONDS: f64 = 0.2;

fn rate(point: &Point, count: f64) -> Option<f64> {
    if point.seconds < SHORTEST_SECONDS {
        return None;
    }
    Some(count / point.seconds)
}

pub const LAG: Series = Series {
    name: "worst lag",
    value: |point| point.max_lag_seconds,
    show: seconds,
};
pub const BEHIND: Series = Series {
    name: "behind",
    value: |point| point.max_behind_seconds,
    show: seconds,
};
pub const SUBJECT_LAG: Series = Series {
    name: "worst lag",
    value: |point| point.max_subject_lag_seconds,
    show: seconds,
};
pub const SUBJECT_BEHIND: Series = Series {
    name: "behind",
    value: |point| point.max_subject_behind_seconds,
    show: seconds,
};
pub const SLOTS_BEHIND: Series = Series {
    name: "slots behind",
    value: |point| point.max_slot_behind_seconds,
    show: seconds,
};
pub const TARGET: Series = Series {
    name: "target/s",
    value: |point| rate(point, point.target?),
    show: figure,
};
pub const WRITTEN: Series = Series {
    name: "written tx/s",
    value: |point| rate(point, point.written? as f64),
    show: figure,
};
pub const RECEIVED: Series = Series {
    name: "received tx/s",
    value: |point| rate(point, point.received? as f64),
    show: figure,
};
pub const ROWS: Series = Series {
    name: "rows/s",
    value: |point| rate(point, point.received_rows? as f64),
    show: figure,
};
pub const RETAINED: Series = Series {
    name: "retained WAL",
    value: |point| Some(point.max_retained_bytes? as f64),
    show: fractional_size,
};
