//! The values that a partition takes.

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Bound {
    Default,
    List(Vec<BoundValue>),
    /// Each end has a value for each column of the key. `to` is not included.
    Range {
        from: Vec<BoundValue>,
        to: Vec<BoundValue>,
    },
    Hash {
        modulus: u32,
        remainder: u32,
    },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum BoundValue {
    Min,
    Max,
    Null,
    Text(String),
}

impl Bound {
    /// Parses what `pg_get_expr` makes of `relpartbound`.
    pub fn parse(text: &str) -> Option<Bound> {
        if text == "DEFAULT" {
            return Some(Bound::Default);
        }
        if let Some(rest) = text.strip_prefix("FOR VALUES IN (") {
            return Some(Bound::List(values(rest)?.0));
        }
        if let Some(rest) = text.strip_prefix("FOR VALUES FROM (") {
            let (from, rest) = values(rest)?;
            let (to, _) = values(rest.strip_prefix(" TO (")?)?;
            return Some(Bound::Range { from, to });
        }
        let rest = text.strip_prefix("FOR VALUES WITH (modulus ")?;
        let (modulus, remainder) = rest.strip_suffix(')')?.split_once(", remainder ")?;
        Some(Bound::Hash {
            modulus: modulus.parse().ok().filter(|modulus| *modulus > 0)?,
            remainder: remainder.parse().ok()?,
        })
    }
}

/// Parses constants up to a closing parenthesis, and also returns what follows that.
fn values(text: &str) -> Option<(Vec<BoundValue>, &str)> {
    let mut values = Vec::new();
    let mut start = 0;
    let mut is_quoted = false;
    for (at, character) in text.char_indices() {
        if character == '\'' {
            is_quoted = !is_quoted;
        }
        if !is_quoted && (character == ',' || character == ')') {
            values.push(value(text[start..at].trim_start()));
            start = at + 1;
            if character == ')' {
                return Some((values, &text[start..]));
            }
        }
    }
    None
}

fn value(constant: &str) -> BoundValue {
    match constant {
        "MINVALUE" => BoundValue::Min,
        "MAXVALUE" => BoundValue::Max,
        "NULL" => BoundValue::Null,
        _ => {
            let quoted = constant.strip_prefix('\'');
            let inner = quoted.and_then(|rest| rest.strip_suffix('\''));
            BoundValue::Text(inner.unwrap_or(constant).replace("''", "'"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::BoundValue::{Max, Min, Null, Text};
    use super::*;

    #[test]
    fn quotes_keep_commas_parentheses_and_keywords_as_text() {
        let list = vec![Text("a', (b)".into()), Null, Text("NULL".into())];
        let parsed = Bound::parse("FOR VALUES IN ('a'', (b)', NULL, 'NULL')");
        assert_eq!(parsed, Some(Bound::List(list)));

        let from = vec![Text("-1".into()), Min];
        let to = vec![Text("5".into()), Max];
        let parsed = Bound::parse("FOR VALUES FROM ('-1', MINVALUE) TO (5, MAXVALUE)");
        assert_eq!(parsed, Some(Bound::Range { from, to }));

        for text in [
            "FOR VALUES IN ('a)",
            "FOR VALUES WITH (modulus 0, remainder 0)",
        ] {
            assert_eq!(Bound::parse(text), None);
        }
    }
}
