//! An axis says where a value lies along a chart's side, and which values are marked there.

use jiff::Timestamp;

use crate::model::units::{figure, seconds};
use crate::render::cells::fractional_size;

/// A linear axis has about this many steps.
const STEPS: f64 = 6.0;
/// Nothing is measured more finely than a microsecond.
const FINEST_SECONDS: f64 = 1e-6;
const MINUTE: f64 = 60.0;
const HOUR: f64 = 3600.0;
const DAY: f64 = 86_400.0;
/// A clock's marks are one of these apart, or else a whole number of days.
const CLOCK_STEPS: [f64; 17] = [
    1.0,
    2.0,
    5.0,
    10.0,
    15.0,
    30.0,
    MINUTE,
    2.0 * MINUTE,
    5.0 * MINUTE,
    10.0 * MINUTE,
    15.0 * MINUTE,
    30.0 * MINUTE,
    HOUR,
    2.0 * HOUR,
    3.0 * HOUR,
    6.0 * HOUR,
    12.0 * HOUR,
];

#[derive(Clone, Copy)]
enum Scale {
    Linear,
    Logarithmic,
}

impl Scale {
    fn apply(self, value: f64) -> f64 {
        match self {
            Scale::Linear => value,
            Scale::Logarithmic => value.ln(),
        }
    }
}

struct Tick {
    value: f64,
    label: String,
}

pub struct Axis {
    /// These rise.
    ticks: Vec<Tick>,
    start: f64,
    end: f64,
    scale: Scale,
}

impl Axis {
    /// The axis runs from the first of `values` to the last, and marks each of them.
    fn new(scale: Scale, values: &[f64], show: impl Fn(f64) -> String) -> Axis {
        debug_assert!(values.len() >= 2 && values.is_sorted(), "{values:?}");
        let mut ticks = Vec::new();
        for &value in values {
            let label = show(value);
            ticks.push(Tick { value, label });
        }
        let end = values[values.len() - 1];
        Axis {
            ticks,
            start: values[0],
            end,
            scale,
        }
    }

    /// The axis starts at 0, and takes round steps of `unit`.
    fn linear(highest: f64, unit: f64, show: impl Fn(f64) -> String) -> Axis {
        let highest = if highest > 1e-3 { highest } else { 1.0 };
        let rough_step = highest / unit / STEPS;
        let decade = 10f64.powf(rough_step.log10().floor());
        let factor = [1.0, 2.0, 5.0]
            .into_iter()
            .find(|factor| factor * decade >= rough_step)
            .unwrap_or(10.0);
        let step = unit * decade * factor;
        let steps = (highest / step).ceil() as u8;
        let values: Vec<f64> = (0..=steps).map(|index| f64::from(index) * step).collect();
        Axis::new(Scale::Linear, &values, show)
    }

    /// The axis marks each power of ten from the exponent `lowest` to the exponent `highest`.
    fn logarithmic(lowest: i32, highest: i32, show: impl Fn(f64) -> String) -> Axis {
        let exponents = lowest..=highest;
        let values: Vec<f64> = exponents.map(|exponent| 10f64.powi(exponent)).collect();
        Axis::new(Scale::Logarithmic, &values, show)
    }

    pub fn count(highest: f64) -> Axis {
        Axis::linear(highest, 1.0, figure)
    }

    pub fn bytes(highest: f64) -> Axis {
        let unit = 1024f64.powf(highest.max(1.0).log(1024.0).floor());
        Axis::linear(highest, unit, fractional_size)
    }

    /// The axis shows the time since a run began. It ends with the run, not at a round number.
    pub fn time(end: f64) -> Axis {
        let (unit, unit_name) = if end > 4.0 * HOUR {
            (HOUR, "h")
        } else if end > 4.0 * MINUTE {
            (MINUTE, "min")
        } else {
            (1.0, "s")
        };
        let end = end.max(0.1);
        let mut axis = Axis::linear(end, unit, |at| format!("{} {unit_name}", figure(at / unit)));
        axis.ticks.retain(|tick| tick.value <= end);
        axis.end = end;
        axis
    }

    /// The axis has the same values as [`Axis::time`], and marks round times of day in UTC.
    pub fn time_of_day(began: Timestamp, end: f64) -> Axis {
        let mut axis = Axis::time(end);
        let rough_step = axis.end / STEPS;
        let step = CLOCK_STEPS.into_iter().find(|&step| step >= rough_step);
        let step = step.unwrap_or((rough_step / DAY).ceil() * DAY);
        let format = if axis.end >= DAY {
            "%b %-d %R UTC"
        } else if step >= MINUTE {
            "%R UTC"
        } else {
            "%T UTC"
        };
        let began = began.as_duration().as_secs_f64();
        let mut ticks = Vec::new();
        let mut time = (began / step).ceil() * step;
        while time - began <= axis.end
            && let Ok(timestamp) = Timestamp::from_second(time as i64)
        {
            ticks.push(Tick {
                value: time - began,
                label: timestamp.strftime(format).to_string(),
            });
            time += step;
        }
        // A run of a second or so passes too few of them.
        if ticks.len() >= 2 {
            axis.ticks = ticks;
        }
        axis
    }

    /// The axis has the powers of ten around `values`. If 0 is among the values, it gets a mark of
    /// its own below the others.
    pub fn latency(values: &[f64]) -> Axis {
        let mut exponents = Vec::new();
        let mut has_zero = false;
        for &value in values {
            if value >= FINEST_SECONDS {
                exponents.push(value.log10());
            } else {
                has_zero = true;
            }
        }
        // Without any value, the axis runs from a millisecond to a second.
        let lowest = exponents.iter().copied().reduce(f64::min).unwrap_or(-3.0);
        let highest = exponents.iter().copied().reduce(f64::max).unwrap_or(0.0);
        let lowest = lowest.floor() as i32;
        let highest = (highest.ceil() as i32).max(lowest + 1);

        let mut axis = Axis::logarithmic(lowest, highest, seconds);
        if has_zero {
            let zero = Tick {
                value: 10f64.powi(lowest) / 4.0,
                label: "0".into(),
            };
            axis.start = zero.value;
            axis.ticks.insert(0, zero);
        }
        axis
    }

    /// A value on this axis is `1 / (1 - quantile)`, which gives each further nine the same room.
    pub fn percentile(highest: f64) -> Axis {
        let nines = highest.log10().ceil().max(1.0) as i32;
        let mut axis = Axis::logarithmic(0, nines, percentile_label);
        let median = Tick {
            value: 2.0,
            label: percentile_label(2.0),
        };
        axis.ticks.insert(1, median);
        axis
    }

    /// Returns where `value` lies, from 0 to 1. A value beyond an end lies on that end.
    pub fn place(&self, value: f64) -> f64 {
        let start = self.start;
        let value = value.max(start).min(self.end);
        let offset = self.scale.apply(value) - self.scale.apply(start);
        let length = self.scale.apply(self.end) - self.scale.apply(start);
        offset / length
    }

    /// Returns the place and the label of each mark.
    pub fn ticks(&self) -> impl Iterator<Item = (f64, &str)> {
        self.ticks
            .iter()
            .map(|tick| (self.place(tick.value), tick.label.as_str()))
    }
}

/// Names the percentile that one sample in `one_in` exceeds: 1000 gives `99.9%`.
fn percentile_label(one_in: f64) -> String {
    let decimals = (one_in.log10().round() - 2.0).max(0.0) as usize;
    let percentile = 100.0 - 100.0 / one_in;
    format!("{percentile:.decimals$}%")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn labels(axis: &Axis) -> String {
        axis.ticks()
            .map(|(_, label)| label)
            .collect::<Vec<_>>()
            .join("|")
    }

    #[test]
    fn marks_round_values_around_the_data() {
        assert_eq!(labels(&Axis::count(1394.0)), "0|500|1,000|1,500");
        assert_eq!(labels(&Axis::time(43_300.0)), "0 h|5 h|10 h");
        assert_eq!(
            labels(&Axis::percentile(4000.0)),
            "0%|50%|90%|99%|99.9%|99.99%"
        );
        let lag = Axis::latency(&[0.0, 0.002, 0.7]);
        assert_eq!(labels(&lag), "0|1 ms|10 ms|100 ms|1 s");
        assert_eq!(
            [0.0, 0.1, 5.0].map(|value| (360.0 * lag.place(value)).round()),
            [0.0, 260.0, 360.0]
        );
    }

    #[test]
    fn a_clock_marks_round_times_of_day_wherever_the_run_began() {
        let clock = |end| Axis::time_of_day("2026-03-01T23:58:07Z".parse().unwrap(), end);
        assert_eq!(
            labels(&clock(10.0)),
            "23:58:08 UTC|23:58:10 UTC|23:58:12 UTC|23:58:14 UTC|23:58:16 UTC"
        );
        assert_eq!(clock(10.0).ticks().next().unwrap().0, 0.1);
        assert_eq!(labels(&clock(800.0)), "00:00 UTC|00:05 UTC|00:10 UTC");
        assert_eq!(
            labels(&clock(3.1 * DAY)),
            "Mar 2 00:00 UTC|Mar 3 00:00 UTC|Mar 4 00:00 UTC|Mar 5 00:00 UTC"
        );
        assert_eq!(labels(&clock(0.5)), labels(&Axis::time(0.5)));
        assert_eq!(labels(&clock(1e18)), labels(&Axis::time(1e18)));
    }

    #[test]
    fn places_everything_however_little_or_much_there_is() {
        for value in [0.0, 1e-300, 1.0, 1e18] {
            let latency = Axis::latency(&[value]);
            for axis in [
                Axis::count(value),
                Axis::time(value),
                Axis::percentile(value),
                latency,
            ] {
                assert!((0.0..=1.0).contains(&axis.place(value)), "{value}");
                assert!((2..30).contains(&axis.ticks().count()), "{value}");
            }
        }
    }
}
