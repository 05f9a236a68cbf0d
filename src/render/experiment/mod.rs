//! An experiment's results can be shown as plain text, as Markdown and as a page.

mod html;
mod markdown;
mod paragraphs;
mod tables;
mod text;

pub use html::experiment_page;
pub use markdown::experiment_markdown;
pub use paragraphs::ExperimentView;
pub use text::experiment_text;
