//! Renders a run file as a summary, as a page, or side by side with others, and a snapshot as the
//! live view. It returns text, and writes nothing. docs/reports.md
//! describes them.

mod cells;
pub mod comparison;
mod diagnoses;
#[cfg(test)]
mod diagnosis_tests;
pub mod experiment;
pub mod frame;
pub mod html;
pub mod hunt;
mod labels;
#[cfg(test)]
mod pipeline_tests;
pub mod progress_lines;
mod rates;
mod readers;
pub mod sections;
pub mod series;
mod settings;
mod subject_facts;
#[cfg(test)]
mod subject_tests;
#[cfg(test)]
mod subscription_tests;
pub mod summary;
pub mod table;
#[cfg(test)]
mod tests;
