//! One picture of the live view.

use super::cells::behind;
use super::labels::{Labels, rehearsal_work, work_after_load};
use super::progress_lines::running_diff;
use super::readers::{findings_of, findings_of_readers};
use super::sections::{self, Breakdown};
use super::series::{self, Series};
use super::subject_facts::{other_slots_now, subject_label};
use super::table::printable;
use crate::measure::{ConsumerSnapshot, Snapshot};
use crate::model::units::{counted, grouped, seconds};
use crate::model::{ConsumerKind, Point, ProcessKind};

/// A terminal rewraps lines when it shrinks, which leaves scraps. These survive down to 80 columns.
const WIDEST: usize = 79;
/// A chart's line needs this many columns for its name, its latest value and its peak.
const CHART_MARGINS: usize = 39;
const BAR_WIDTH: usize = 20;
const EVENTS_SHOWN: usize = 3;
const SLOTS_SHOWN: usize = 5;
/// The newest point is still filling, and says little until it is this long.
const SETTLED_SECONDS: f64 = 0.5;
const LEVELS: [char; 8] = ['▁', '▂', '▃', '▄', '▅', '▆', '▇', '█'];
const CHARTS: [Series; 6] = [
    series::LAG,
    series::BEHIND,
    series::SLOTS_BEHIND,
    series::WRITTEN,
    series::RECEIVED,
    series::ROWS,
];
const SLOT_CHARTS: [Series; 2] = [
    series::SUBJECT_LAG.named("slot lag"),
    series::SUBJECT_BEHIND.named("slot behind"),
];
const SUBSCRIPTION_CHARTS: [Series; 2] = [
    series::SUBJECT_LAG.named("apply lag"),
    series::SUBJECT_BEHIND.named("apply behind"),
];
const PIPELINE_CHARTS: [Series; 2] = [
    series::SUBJECT_LAG.named("output lag"),
    series::SUBJECT_BEHIND.named("output behind"),
];
const WORST_SLOT: &str = "worst slot";
/// These follow the charts of a subject.
const LABELLED_CHARTS: [Series; 6] = [
    series::LAG.named("reader lag"),
    series::BEHIND.named("reader behind"),
    series::SLOTS_BEHIND.named(WORST_SLOT),
    series::WRITTEN,
    series::RECEIVED.named("reader tx/s"),
    series::ROWS.named("reader rows/s"),
];

#[derive(Clone, Copy)]
pub struct Screen {
    pub width: usize,
    pub height: usize,
    pub has_color: bool,
}

/// The values are the terminal's SGR codes.
#[derive(Clone, Copy)]
enum Style {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}
use Style::{Bold, Cyan, Faint, Green, Plain, Red, Yellow};

type StyledLine = Vec<(Style, String)>;

/// Returns the lines that fit, with the most telling first.
pub fn frame(run: &Snapshot, screen: Screen) -> Vec<String> {
    let width = WIDEST.min(screen.width.saturating_sub(1));
    let mut lines = vec![progress(run)];
    if let Some(diff) = running_diff(run) {
        lines.push(vec![(Yellow, diff)]);
    }
    for consumer in run.consumers.iter().rev() {
        if consumer.id.is_subject() {
            lines.push(subject(consumer));
            lines.extend(pipeline_details(run, consumer));
            lines.extend(subject_details(consumer));
        }
    }
    for id in run.unwatched.iter().filter(|id| id.is_subject()) {
        lines.push(vec![(Yellow, format!("{id} cannot be watched at present"))]);
    }
    lines.push(health(run));
    let paragraphs = [
        charts(run, width.saturating_sub(CHART_MARGINS)),
        stages(run),
        events(run),
        slots(run),
    ];
    for paragraph in paragraphs {
        if !paragraph.is_empty() {
            lines.push(StyledLine::new());
            lines.extend(paragraph);
        }
    }
    // The cursor needs a row too.
    let room = screen.height.saturating_sub(1);
    if lines.len() >= room {
        lines.retain(|line| !line.is_empty());
    } else {
        // Each Enter that is pressed leaves the top line behind, so that one is blank.
        lines.insert(0, StyledLine::new());
    }
    // Before a rehearsal has its run, there is nothing but its first line to show.
    if run.rehearsal.is_some() && run.consumers.is_empty() {
        lines = vec![StyledLine::new(), progress(run)];
    }
    lines.truncate(room);
    lines
        .iter()
        .map(|line| paint(line, width, screen.has_color))
        .collect()
}

fn paint(line: &StyledLine, mut room: usize, has_color: bool) -> String {
    let mut painted = String::new();
    for (style, text) in line {
        let text: String = printable(text).chars().take(room).collect();
        room -= text.chars().count();
        if has_color {
            painted += &format!("\x1b[{}m{text}\x1b[0m", *style as u8);
        } else {
            painted += &text;
        }
    }
    painted
}

/// Returns how much of the load is done, if it has an end.
fn share_done(run: &Snapshot) -> Option<f64> {
    let stop = &run.plan().stop;
    let mut share = stop
        .duration
        .map(|duration| run.elapsed_seconds / duration.seconds());
    let counted = match run.loads.first() {
        Some(first) => Some(first.written.counts.done()),
        None => run.received(),
    };
    if let (Some(done), Some(all)) = (counted, stop.transactions) {
        share = Some(share.unwrap_or(0.0).max(done as f64 / all.0 as f64));
    }
    share
}

fn progress(run: &Snapshot) -> StyledLine {
    let elapsed = run.elapsed_seconds;
    let mut title = format!("walsoak {}", run.plan().command);
    if let Some(search) = &run.capacity {
        title += &format!(", step {}", search.steps.len() + 1);
    }
    let mut line = vec![(Bold, title + "  ")];
    let mut time = seconds(elapsed.floor());
    if let Some(work) = rehearsal_work(run).or(work_after_load(run)) {
        time += &format!(", {work}");
    } else if let Some(done) = share_done(run) {
        let filled = (done.min(1.0) * BAR_WIDTH as f64) as usize;
        line.push((Cyan, "█".repeat(filled)));
        line.push((Faint, "░".repeat(BAR_WIDTH - filled) + "  "));
        if done >= 1.0 {
            time += ", finishing";
        } else if done > 0.0 {
            time += &format!(", {} left", seconds((elapsed / done - elapsed).ceil()));
        }
    }
    if elapsed < run.plan().warmup.seconds() {
        time += ", warming up";
    }
    line.push((Plain, time));
    line.push((Faint, "  Ctrl-C ends it".into()));
    line
}

fn up_or_down(what: &str, is_up: bool) -> (Style, String) {
    if is_up {
        (Green, format!("{what} up"))
    } else {
        (Red, format!("{what} DOWN"))
    }
}

fn subject(consumer: &ConsumerSnapshot) -> StyledLine {
    let status = &consumer.status;
    let label = subject_label(&consumer.id, status.subscription.as_ref());
    let mut parts = vec![up_or_down(&label, status.is_up)];
    let now = status.behind.map_or("unknown".into(), behind);
    parts.push((Bold, format!("behind {now}")));
    let stage = consumer.id.kind.lag_stage();
    if let Some(lag) = consumer.delivery.total_latency(stage) {
        parts.push((Bold, format!("p99 lag {}", seconds(lag.quantile(0.99)))));
    }
    if let Some(interval) = status.feedback.and_then(|report| report.interval_seconds) {
        parts.push((Plain, format!("confirms every {}", seconds(interval))));
    }
    with_commas(parts)
}

/// Returns the indented lines below a subject's own.
fn subject_details(consumer: &ConsumerSnapshot) -> Vec<StyledLine> {
    let mut details = Vec::new();
    if let Some(report) = &consumer.status.subscription {
        let troubles = sections::troubles(report);
        if !troubles.is_empty() {
            details.push((Red, troubles.join(", ")));
        }
        if let Some(copy) = sections::running_copy(report) {
            details.push((Yellow, copy));
        }
    }
    let process = match consumer.id.kind {
        ConsumerKind::Subscription => ProcessKind::Apply,
        ConsumerKind::Reader | ConsumerKind::Slot | ConsumerKind::Pipeline => {
            ProcessKind::Walsender
        }
    };
    if let Some(waits) = &consumer.status.waits
        && let Some(breakdown) = Breakdown::of_process(waits, process)
    {
        let text = format!("{}, sampled so far: {}", breakdown.title, breakdown.brief());
        details.push((Plain, text));
    }
    let mut lines = Vec::new();
    for (style, text) in details {
        lines.push(vec![(style, format!("  {text}"))]);
    }
    lines
}

fn pipeline_details(run: &Snapshot, consumer: &ConsumerSnapshot) -> Vec<StyledLine> {
    let Some(report) = &consumer.status.pipeline else {
        return Vec::new();
    };
    let mut parts = StyledLine::new();
    parts.extend(findings_of(run, consumer).map(findings));
    let transactions = grouped(report.transactions);
    let rows = counted(report.rows, "row");
    parts.push((Plain, format!("{transactions} delivered ({rows})")));
    for text in sections::irregularities(report) {
        parts.push((Yellow, text));
    }
    let mut counts = with_commas(parts);
    counts.insert(0, (Plain, "  ".into()));
    let mut lines = vec![counts];
    if let Some(text) = sections::passed_over(report) {
        lines.push(vec![(Faint, format!("  passed over {text}"))]);
    }
    lines
}

fn findings(count: u64) -> (Style, String) {
    match count {
        0 => (Green, "no findings".into()),
        _ => (Red, format!("{} FINDINGS", grouped(count))),
    }
}

fn health(run: &Snapshot) -> StyledLine {
    let mut parts = vec![up_or_down("publisher", run.publisher_is_up)];
    let readers = run.plan().readers();
    let consumers = run.consumers.iter();
    let down = consumers.filter(|one| one.id.kind == ConsumerKind::Reader && !one.status.is_up);
    let unwatched = run.unwatched.iter();
    let unwatched = unwatched.filter(|id| id.kind == ConsumerKind::Reader);
    match (readers, down.count() + unwatched.count()) {
        (0, _) => {}
        (1, down) => parts.push(up_or_down("stream", down == 0)),
        (_, 0) => parts.push(up_or_down(&format!("{readers} streams"), true)),
        (_, down) => parts.push(up_or_down(&format!("{down} of {readers} streams"), false)),
    }
    parts.extend(findings_of_readers(run).map(findings));
    if let Some(received) = run.received() {
        parts.push((Plain, format!("{} received", grouped(received))));
    }
    let mut line = with_commas(parts);
    // Whatever follows the publisher's state is about our readers.
    if run.subject().is_some()
        && let Some((_, separator)) = line.get_mut(1)
    {
        *separator = "; walsoak's reader: ".into();
    }
    line
}

fn with_commas(parts: StyledLine) -> StyledLine {
    let mut line = StyledLine::new();
    for part in parts {
        if !line.is_empty() {
            line.push((Faint, ", ".into()));
        }
        line.push(part);
    }
    line
}

/// Lists the slots that retain most. While polling fails, nothing is known of them.
fn slots(run: &Snapshot) -> Vec<StyledLine> {
    let mut lines = Vec::new();
    if !run.publisher_is_up {
        return lines;
    }
    let command = run.plan().command;
    let mut slots = sections::retaining_slots(command, &run.other_slots, &run.physical_slots);
    slots.truncate(SLOTS_SHOWN);
    for table in [sections::retention(&slots), sections::holders(&slots)] {
        for (index, line) in table.text().lines().enumerate() {
            let style = if index == 0 { Faint } else { Plain };
            lines.push(vec![(style, line.to_owned())]);
        }
    }
    lines
}

fn series_of(run: &Snapshot) -> Vec<&'static Series> {
    let of_subject = match run.subject().map(|subject| subject.id.kind) {
        None | Some(ConsumerKind::Reader) => return CHARTS.iter().collect(),
        Some(ConsumerKind::Slot) => &SLOT_CHARTS,
        Some(ConsumerKind::Subscription) => &SUBSCRIPTION_CHARTS,
        Some(ConsumerKind::Pipeline) => &PIPELINE_CHARTS,
    };
    let mut all: Vec<&Series> = of_subject.iter().chain(&LABELLED_CHARTS).collect();
    // With no other slot, the worst one would be the subject's again.
    if other_slots_now(run).next().is_none() {
        all.retain(|series| series.name != WORST_SLOT);
    }
    all
}

fn charts(run: &Snapshot, columns: usize) -> Vec<StyledLine> {
    let timeline = &run.timeline[..];
    let settled = match timeline {
        [earlier @ .., newest] if !earlier.is_empty() && newest.seconds < SETTLED_SECONDS => {
            earlier
        }
        _ => timeline,
    };
    let points = &settled[settled.len().saturating_sub(columns.max(1))..];
    let span: f64 = points.iter().map(|point| point.seconds).sum();
    let span = format!("last {}", seconds(span.round()));
    let header = format!(
        "{:14} {:>10}  {span:columns$.columns$} {:>10}",
        "", "latest", "peak"
    );
    let mut lines = vec![vec![(Faint, header)]];
    for series in series_of(run) {
        // What was never measured has no line, while what has gone silent keeps its own.
        if timeline.iter().any(|point| (series.value)(point).is_some()) {
            lines.push(chart(series, points, columns));
        }
    }
    lines
}

fn chart(series: &Series, points: &[Point], columns: usize) -> StyledLine {
    let values: Vec<Option<f64>> = points.iter().map(series.value).collect();
    let peak = values.iter().flatten().copied().reduce(f64::max);
    let mut bars = String::new();
    for value in &values {
        bars.push(match (value, peak) {
            (Some(value), Some(peak)) => LEVELS[(7.0 * value / peak).round() as usize],
            _ => ' ',
        });
    }
    let latest = sections::or_dash(values.last().copied().flatten(), series.show);
    let peak = sections::or_dash(peak, series.show);
    vec![
        (Plain, format!("{:14} ", series.name)),
        (Bold, format!("{latest:>10}  ")),
        (Cyan, format!("{bars:columns$.columns$}")),
        (Plain, format!(" {peak:>10}")),
    ]
}

fn stages(run: &Snapshot) -> Vec<StyledLine> {
    let labels = Labels::of_snapshot(run);
    let table = sections::stages("so far", &run.total_latencies(), labels).text();
    let mut lines = Vec::new();
    for (index, line) in table.lines().enumerate() {
        let style = if index == 0 { Faint } else { Plain };
        lines.push(vec![(style, line.into())]);
    }
    lines
}

fn events(run: &Snapshot) -> Vec<StyledLine> {
    let mut lines = Vec::new();
    let newest_first = run.events.kept.iter().rev();
    let shown = newest_first.filter(|event| event.kind.is_shown());
    for event in shown.take(EVENTS_SHOWN) {
        lines.push(vec![
            (Faint, format!("{:>8}  ", seconds(event.at_seconds))),
            (Yellow, sections::event_name(event)),
            (Plain, format!(": {}", event.text)),
        ]);
    }
    lines
}
