//! Draws lines and ranges as inline SVG.

use maud::{Markup, html};

use super::axis::Axis;
use crate::render::table::printable;

const WIDTH: f64 = 960.0;
const RIGHT_MARGIN: f64 = 28.0;
const TOP_MARGIN: f64 = 16.0;
const BOTTOM_MARGIN: f64 = 24.0;
const ROW_HEIGHT: f64 = 24.0;
/// This is enough for the average character of a label.
const CHARACTER_WIDTH: f64 = 7.5;
/// page.css has this many colours, as the classes `s0` and up.
const COLORS: usize = 8;
/// Beyond this many, the shaded stretches are named only when pointed at.
const NAMED_BANDS: usize = 12;
/// A line through so few points shows each of them as a dot.
const DOTTED_POINTS: usize = 24;

pub struct Line {
    pub name: String,
    /// Each point is an x and a y. `None` breaks the line, since what was not measured is not zero.
    pub points: Vec<Option<(f64, f64)>>,
}

impl Line {
    pub fn measured_points(&self) -> impl Iterator<Item = (f64, f64)> {
        self.points.iter().flatten().copied()
    }
}

/// A stretch of the horizontal axis that is shaded.
pub struct Band {
    pub from: f64,
    pub to: f64,
    pub name: String,
    /// This shows when the band is pointed at.
    pub detail: String,
}

/// A value on the vertical axis that the run was held to. It is drawn as a dashed line.
#[derive(Clone)]
pub struct Limit {
    pub name: String,
    pub value: f64,
}

/// The room inside the axes.
struct Area {
    left_margin: f64,
    height: f64,
}

impl Area {
    /// Turns a place on the horizontal axis into an SVG coordinate.
    fn x(&self, place: f64) -> f64 {
        (self.left_margin + place * (WIDTH - self.left_margin - RIGHT_MARGIN)).round()
    }

    /// Turns a place on the vertical axis into an SVG coordinate, which grows downwards.
    fn y(&self, place: f64) -> f64 {
        (TOP_MARGIN + (1.0 - place) * self.height).round()
    }

    /// Draws the horizontal axis, and `content` over it.
    fn svg(&self, title: &str, x_axis: &Axis, content: Markup) -> Markup {
        let height = TOP_MARGIN + self.height + BOTTOM_MARGIN;
        let bottom = self.y(0.0);
        html! {
            svg viewBox={ "0 0 " (WIDTH) " " (height) } role="img" aria-label=(title) {
                @for (place, label) in x_axis.ticks() {
                    @let x = self.x(place);
                    line.grid x1=(x) x2=(x) y1=(TOP_MARGIN) y2=(bottom) {}
                    text x=(x) y=(bottom + 17.0) text-anchor="middle" { (label) }
                }
                (content)
            }
        }
    }
}

const LINE_AREA: Area = Area {
    left_margin: 76.0,
    height: 170.0,
};

pub struct LineChart<'a> {
    pub title: &'a str,
    /// This goes below the chart, unless it is empty.
    pub note: &'a str,
    pub x_axis: &'a Axis,
    pub y_axis: &'a Axis,
    /// The colour of a line follows from its index here.
    pub lines: &'a [Line],
    pub bands: &'a [Band],
    /// These are shaded in another colour than the `bands`, and are named inside the chart.
    pub episodes: &'a [Band],
    pub limits: &'a [Limit],
}

impl LineChart<'_> {
    /// Draws nothing if no line has a point.
    pub fn draw(&self) -> Markup {
        let mut visible = Vec::new();
        for (index, line) in self.lines.iter().enumerate() {
            if line.points.iter().any(Option::is_some) {
                let color = format!("s{}", index % COLORS);
                visible.push((line, color));
            }
        }
        if visible.is_empty() {
            return Markup::default();
        }
        let content = html! {
            (self.draw_bands())
            (self.draw_episodes())
            (self.draw_y_axis())
            (self.draw_limits())
            // The first line is drawn last, so that it lies on top.
            @for (line, color) in visible.iter().rev() {
                (self.draw_line(line, color))
            }
        };
        html! {
            figure {
                figcaption {
                    h2 { (self.title) }
                    @for (line, color) in &visible {
                        span { i.(color) {} (printable(&line.name)) }
                    }
                }
                (LINE_AREA.svg(self.title, self.x_axis, content))
                @if !self.note.is_empty() {
                    p.note { (self.note) }
                }
            }
        }
    }

    fn x(&self, value: f64) -> f64 {
        LINE_AREA.x(self.x_axis.place(value))
    }

    fn y(&self, value: f64) -> f64 {
        LINE_AREA.y(self.y_axis.place(value))
    }

    fn shade(&self, band: &Band, class: &str) -> Markup {
        let left = self.x(band.from);
        let width = (self.x(band.to) - left).max(4.0);
        html! {
            rect.(class) x=(left) y=(TOP_MARGIN) width=(width) height=(LINE_AREA.height) {
                title { (printable(&band.detail)) }
            }
        }
    }

    fn draw_bands(&self) -> Markup {
        html! {
            @for band in self.bands {
                (self.shade(band, "fault"))
                @if self.bands.len() <= NAMED_BANDS {
                    text x=(self.x(band.from)) y=(TOP_MARGIN - 4.0) { (printable(&band.name)) }
                }
            }
        }
    }

    /// An episode whose name would run into an earlier one is named only when pointed at.
    fn draw_episodes(&self) -> Markup {
        let mut names = Vec::new();
        let mut free_from = 0.0;
        for episode in self.episodes {
            let width = CHARACTER_WIDTH * episode.name.len() as f64;
            let left = (self.x(episode.from) + 3.0).min(WIDTH - width);
            if left >= free_from {
                names.push((left, &episode.name));
                free_from = left + width;
            }
        }
        html! {
            @for episode in self.episodes {
                (self.shade(episode, "episode"))
            }
            @for (left, name) in names {
                text x=(left) y=(LINE_AREA.y(0.0) - 5.0) { (printable(name)) }
            }
        }
    }

    /// The names stand at alternate ends, so that those of two equal limits can both be read.
    fn draw_limits(&self) -> Markup {
        let (left, right) = (LINE_AREA.x(0.0), LINE_AREA.x(1.0));
        let ends = [(right - 4.0, "end"), (left + 4.0, "start")];
        html! {
            @for (limit, (x, anchor)) in self.limits.iter().zip(ends.into_iter().cycle()) {
                @let y = self.y(limit.value);
                line.limit x1=(left) x2=(right) y1=(y) y2=(y) {}
                text x=(x) y=(y - 4.0) text-anchor=(anchor) { (limit.name) }
            }
        }
    }

    fn draw_y_axis(&self) -> Markup {
        let left = LINE_AREA.x(0.0);
        let right = LINE_AREA.x(1.0);
        html! {
            @for (place, label) in self.y_axis.ticks() {
                @let y = LINE_AREA.y(place);
                line.grid x1=(left) x2=(right) y1=(y) y2=(y) {}
                text x=(left - 8.0) y=(y + 4.0) text-anchor="end" { (label) }
            }
        }
    }

    fn draw_line(&self, line: &Line, color: &str) -> Markup {
        html! {
            path.line.(color) d=(self.path_data(line)) {
                title { (printable(&line.name)) }
            }
            @if line.points.len() <= DOTTED_POINTS {
                @for (x, y) in line.measured_points() {
                    circle.bar.(color) cx=(self.x(x)) cy=(self.y(y)) r="3" {}
                }
            }
        }
    }

    /// Returns the commands of an SVG path, with a subpath for each unbroken part of the line.
    fn path_data(&self, line: &Line) -> String {
        let mut data = String::new();
        for part in line.points.split(Option::is_none) {
            if part.is_empty() {
                continue;
            }
            data += "M";
            for &(x, y) in part.iter().flatten() {
                data += &format!("{},{} ", self.x(x), self.y(y));
            }
            // With round ends, a step of no length makes a lone point visible.
            data += "h0";
        }
        data
    }
}

/// A row of a range chart. A thick bar runs from `p50` to `p99`, and a thin line on to `max`.
pub struct LatencyRange {
    pub name: String,
    pub p50: f64,
    pub p99: f64,
    pub max: f64,
}

pub fn draw_ranges(title: &str, ranges: &[LatencyRange]) -> Markup {
    let longest_name = ranges.iter().map(|range| range.name.len()).max();
    let name_width = CHARACTER_WIDTH * longest_name.unwrap_or_default() as f64;
    let area = Area {
        left_margin: name_width.max(110.0),
        height: ROW_HEIGHT * ranges.len() as f64,
    };
    let mut values = Vec::new();
    for range in ranges {
        values.extend([range.p50, range.p99, range.max]);
    }
    let axis = Axis::latency(&values);
    let content = html! {
        @for (index, range) in ranges.iter().enumerate() {
            @let y = TOP_MARGIN + ROW_HEIGHT * (index as f64 + 0.5);
            @let p50 = area.x(axis.place(range.p50));
            @let p99 = area.x(axis.place(range.p99));
            @let max = area.x(axis.place(range.max));
            text x=(area.left_margin - 8.0) y=(y + 4.0) text-anchor="end" { (range.name) }
            path.line.s0 d={ "M" (p99) "," (y) "H" (max) "v-4v8" } {}
            rect.bar.s0 x=(p50) y=(y - 6.0) width=((p99 - p50).max(2.0)) height="12" rx="2" {}
        }
    };
    area.svg(title, &axis, content)
}
