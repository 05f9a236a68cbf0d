//! The patterns of `--case` choose which cases run.

use anyhow::{Result, bail};

use super::definition::Case;

/// Returns the cases that match any of the patterns, or, without a pattern, the default cases. With `wants_all` every
/// case is one of those.
///
/// A pattern that matches no case is an error.
pub fn select_cases<P>(
    mut cases: Vec<Case<P>>,
    patterns: &[String],
    wants_all: bool,
) -> Result<Vec<Case<P>>> {
    if patterns.is_empty() {
        cases.retain(|case| wants_all || case.is_default);
        return Ok(cases);
    }
    for pattern in patterns {
        if !cases.iter().any(|case| matches(pattern, &case.name)) {
            bail!(
                "no case matches --case {pattern:?}. Give part of a name, with * for any text. \
                 The cases are:\n{}",
                list_names(&cases)
            );
        }
    }
    cases.retain(|case| patterns.iter().any(|pattern| matches(pattern, &case.name)));
    Ok(cases)
}

fn list_names<P>(cases: &[Case<P>]) -> String {
    let mut list = String::new();
    for case in cases {
        list += &format!("  {}\n", case.name);
    }
    list
}

/// Returns whether `name` holds the parts between the pattern's stars in order, in any letter case.
fn matches(pattern: &str, name: &str) -> bool {
    let pattern = pattern.trim().to_lowercase();
    let name = name.to_lowercase();
    let mut rest = name.as_str();
    for part in pattern.split('*') {
        match rest.split_once(part) {
            Some((_before, after)) => rest = after,
            None => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pattern_matches_parts_of_a_name_in_order() {
        for pattern in [
            "64kb",
            " 10%/64kB ",
            "10%*parallel",
            "*",
            "10%/64kB/parallel",
        ] {
            assert!(matches(pattern, "10%/64kB/parallel"), "{pattern}");
        }
        for pattern in ["256kB", "parallel*10%", "10%.*"] {
            assert!(!matches(pattern, "10%/64kB/parallel"), "{pattern}");
        }
    }
}
