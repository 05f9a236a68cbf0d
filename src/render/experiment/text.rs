//! The plain text is meant to be pasted into a mail to a mailing list.

use super::paragraphs::ExperimentView;
use super::tables::{QuantityResults, baseline_label, describe_change, quantities};
use crate::render::table::{join_blocks, printable};

/// A mail program leaves lines of this width alone.
const LINE_WIDTH: usize = 76;

pub fn experiment_text(view: &ExperimentView) -> String {
    let results = view.results;
    let heading = format!("{}: {}", results.experiment, results.config.method);
    let mut blocks = vec![wrap(&heading, ""), wrap_each(&view.contrasts())];
    for quantity in quantities(results) {
        blocks.push(quantity_block(&quantity));
    }
    blocks.push(wrap_each(&view.remarks));
    blocks.push(wrap_each(&view.conditions));
    join_blocks(blocks)
}

/// A change has a line of its own below its case, because beside it the table would be too wide.
fn quantity_block(quantity: &QuantityResults) -> String {
    let title = printable(&quantity.title());
    if quantity.is_always_zero() {
        return format!("{title}: 0 in every run\n");
    }
    let table = quantity.table_of_values().text();
    let mut lines = table.lines();
    let mut text = format!("{title}\n{}\n", lines.next().unwrap_or_default());
    for (line, case) in lines.zip(&quantity.cases) {
        text += &format!("{line}\n");
        if let Some(comparison) = &case.comparison {
            let baseline = baseline_label(case, comparison);
            let change = describe_change(&comparison.change, &case.unit);
            text += &wrap(&format!("against {baseline}: {change}"), "    ");
        }
    }
    text
}

fn wrap_each(paragraphs: &[String]) -> String {
    paragraphs
        .iter()
        .map(|paragraph| wrap(paragraph, ""))
        .collect()
}

/// Breaks a paragraph into lines, and indents all but the first further. A word stays whole.
fn wrap(paragraph: &str, indent: &str) -> String {
    let deeper = format!("{indent}  ");
    let options = textwrap::Options::new(LINE_WIDTH)
        .initial_indent(indent)
        .subsequent_indent(&deeper)
        .word_splitter(textwrap::WordSplitter::NoHyphenation)
        .break_words(false);
    let words: Vec<&str> = paragraph.split_whitespace().collect();
    textwrap::fill(&printable(&words.join(" ")), options) + "\n"
}
