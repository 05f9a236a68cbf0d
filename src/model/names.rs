//! Lists of names within a sentence.

/// One sentence spells out this many names.
const NAMES_SHOWN: usize = 10;

/// Returns text such as `a, b, c and 12 more`, or `none`.
pub fn some_of(names: impl IntoIterator<Item = impl ToString>) -> String {
    first_of(names, NAMES_SHOWN)
}

/// Does the same, but spells out no more than `shown` names.
pub fn first_of(names: impl IntoIterator<Item = impl ToString>, shown: usize) -> String {
    let names: Vec<String> = names.into_iter().map(|name| name.to_string()).collect();
    if names.is_empty() {
        return "none".into();
    }
    if names.len() <= shown {
        return names.join(", ");
    }
    format!(
        "{} and {} more",
        names[..shown].join(", "),
        names.len() - shown
    )
}
