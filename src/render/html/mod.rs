//! Renders pages that stand alone: each is one file, with no script and nothing to fetch.

mod axis;
mod blocks;
mod chart;
mod comparison;
mod diff;
mod page;
mod plots;
mod run;
mod subject;
mod waits;

pub use comparison::comparison_page;
pub use page::page;
pub use run::run_page;
