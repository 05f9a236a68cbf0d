//! Every format shows one table for each quantity that the experiment measured.

use crate::experiment::{
    BYTES_UNIT, BaselineComparison, CaseResult, Change, ExperimentResults, Outcome, SECONDS_UNIT,
};
use crate::model::units::{figure, seconds};
use crate::render::cells::fractional_size;
use crate::render::table::{TextTable, row};

const BUILD_COLUMN: usize = 1;

/// The results of one quantity. There is at least one.
pub struct QuantityResults<'a> {
    pub cases: Vec<&'a CaseResult>,
    shows_builds: bool,
}

/// Returns the quantities in the order in which they first appear.
pub fn quantities(results: &ExperimentResults) -> Vec<QuantityResults<'_>> {
    let mut groups: Vec<QuantityResults> = Vec::new();
    for case in &results.cases {
        match groups
            .iter_mut()
            .find(|group| group.cases[0].quantity == case.quantity)
        {
            Some(group) => group.cases.push(case),
            None => groups.push(QuantityResults {
                cases: vec![case],
                shows_builds: results.builds.len() > 1,
            }),
        }
    }
    groups
}

impl QuantityResults<'_> {
    /// Names the quantity and its unit. Times and sizes need none here, because each value has its own.
    pub fn title(&self) -> String {
        let CaseResult { quantity, unit, .. } = self.cases[0];
        match unit.as_str() {
            SECONDS_UNIT | BYTES_UNIT => quantity.clone(),
            _ => format!("{quantity}, {unit}"),
        }
    }

    /// Such a quantity gets a sentence in place of its table.
    pub fn is_always_zero(&self) -> bool {
        self.cases
            .iter()
            .flat_map(|case| &case.samples)
            .all(|sample| *sample == 0.0)
    }

    /// This has a row for each case, without its change.
    pub fn table_of_values(&self) -> TextTable {
        let header = row!["case", "build", "runs", "mean", "spread"];
        let rows = self.cases.iter().map(|case| value_cells(case));
        let mut table = TextTable::new("llrrr", header, rows);
        if !self.shows_builds {
            table.alignment.remove(BUILD_COLUMN);
            table.header.remove(BUILD_COLUMN);
            for row in &mut table.rows {
                row.remove(BUILD_COLUMN);
            }
        }
        table
    }

    pub fn whole_table(&self) -> TextTable {
        let mut table = self.table_of_values();
        table.alignment += "lrll";
        table
            .header
            .extend(row!["against", "change", "interval", "result"]);
        for (row, case) in table.rows.iter_mut().zip(&self.cases) {
            match &case.comparison {
                Some(comparison) => {
                    let change = &comparison.change;
                    row.push(baseline_label(case, comparison).to_owned());
                    row.extend([
                        signed(change.share),
                        interval(change),
                        outcome(change, &case.unit),
                    ]);
                }
                None => row.extend(row!["", "", "", ""]),
            }
        }
        table
    }
}

pub fn format_mean(case: &CaseResult) -> String {
    match case.unit.as_str() {
        SECONDS_UNIT => seconds(case.trimmed_mean),
        BYTES_UNIT => fractional_size(case.trimmed_mean),
        _ => figure(case.trimmed_mean),
    }
}

fn value_cells(case: &CaseResult) -> Vec<String> {
    let spread = match case.spread {
        Some(share) => format!("{:.1}%", share * 100.0),
        None => String::new(),
    };
    row![
        case.name,
        case.build,
        case.samples.len(),
        format_mean(case),
        spread
    ]
}

/// Names what sets the baseline apart: its build, or else the last part of its name.
pub fn baseline_label<'a>(case: &CaseResult, comparison: &'a BaselineComparison) -> &'a str {
    if comparison.against_build != case.build {
        return &comparison.against_build;
    }
    match comparison.against_name.rsplit_once('/') {
        Some((_group, last_part)) => last_part,
        None => &comparison.against_name,
    }
}

/// Returns text such as `faster, -14.1% (-19.0% to -9.0%)`.
pub fn describe_change(change: &Change, unit: &str) -> String {
    format!(
        "{}, {} ({})",
        outcome(change, unit),
        signed(change.share),
        interval(change)
    )
}

fn signed(share: f64) -> String {
    format!("{:+.1}%", share * 100.0)
}

fn interval(change: &Change) -> String {
    match change.interval() {
        Some(interval) if interval.low == interval.high => "steady".into(),
        // A few rounds that disagree can give a bound of thirty digits.
        Some(interval) if interval.high > 10.0 * (1.0 + change.share) => {
            format!("{} or more", signed(interval.low))
        }
        Some(interval) => format!("{} to {}", signed(interval.low), signed(interval.high)),
        None => "too few runs to tell".into(),
    }
}

fn outcome(change: &Change, unit: &str) -> String {
    match (change.outcome(unit), change.interval()) {
        (Outcome::Same, Some(interval)) => {
            let tenths_of_percent = (interval.high.abs().max(interval.low.abs()) * 1000.0).ceil();
            format!("the same within ±{:.1}%", tenths_of_percent / 10.0)
        }
        (outcome, _) => outcome.to_string(),
    }
}
