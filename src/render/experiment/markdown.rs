//! The Markdown uses GitHub's syntax for tables.

use super::paragraphs::ExperimentView;
use super::tables::quantities;
use crate::render::table::{TextTable, printable};

const SPECIAL_CHARACTERS: &str = r"\`*_[]<>|&~";

pub fn experiment_markdown(view: &ExperimentView) -> String {
    let results = view.results;
    let method = escape(&results.config.method);
    let mut text = format!("## {}\n\n{method}\n\n", results.experiment);
    for contrast in view.contrasts() {
        text += &format!("{}\n\n", escape(&contrast));
    }
    for quantity in quantities(results) {
        let mut body = markdown_table(&quantity.whole_table());
        if quantity.is_always_zero() {
            body = "0 in every run.\n".into();
        }
        text += &format!("### {}\n\n{body}\n", escape(&quantity.title()));
    }
    for paragraph in view.remarks.iter().chain(&view.conditions) {
        text += &format!("- {}\n", escape(paragraph));
    }
    text
}

fn markdown_table(table: &TextTable) -> String {
    let mut delimiters = Vec::new();
    for side in table.alignment.chars() {
        let delimiter = if side == 'r' { "--:" } else { "---" };
        delimiters.push(delimiter.to_owned());
    }
    let mut text = markdown_row(&table.header);
    text += &markdown_row(&delimiters);
    for row in &table.rows {
        text += &markdown_row(row);
    }
    text
}

fn markdown_row(cells: &[String]) -> String {
    let escaped: Vec<String> = cells.iter().map(|cell| escape(cell)).collect();
    format!("| {} |\n", escaped.join(" | "))
}

fn escape(text: &str) -> String {
    let mut escaped = String::new();
    for character in printable(text).chars() {
        if SPECIAL_CHARACTERS.contains(character) {
            escaped.push('\\');
        }
        escaped.push(character);
    }
    escaped
}
