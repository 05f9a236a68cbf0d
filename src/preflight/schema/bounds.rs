//! Whether some partitions take every value that another does.

use std::cmp::Ordering;

use crate::server::catalog::{Bound, BoundValue, DataType};

/// How the values of one column of a partition key are ordered.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Order {
    Number,
    /// ISO 8601, which is ordered as text.
    Time,
    /// Only equality is known, as for text under a collation.
    Unknown,
}

impl Order {
    /// Returns the order between the values of two types.
    pub fn between(a: &DataType, b: &DataType) -> Order {
        let (a, b) = (a.base().name.as_str(), b.base().name.as_str());
        let is_number = |name| ["int2", "int4", "int8", "numeric"].contains(&name);
        if is_number(a) && is_number(b) {
            return Order::Number;
        }
        if a == b && ["date", "timestamp", "timestamptz"].contains(&a) {
            return Order::Time;
        }
        Order::Unknown
    }

    fn compare(self, a: &BoundValue, b: &BoundValue) -> Option<Ordering> {
        use BoundValue::{Max, Min, Text};
        match (a, b) {
            _ if a == b => Some(Ordering::Equal),
            (Min, _) | (_, Max) => Some(Ordering::Less),
            (Max, _) | (_, Min) => Some(Ordering::Greater),
            (Text(a), Text(b)) if self == Order::Number => match (a.parse::<i128>(), b.parse()) {
                (Ok(a), Ok(b)) => Some(a.cmp(&b)),
                _ => a.parse::<f64>().ok()?.partial_cmp(&b.parse().ok()?),
            },
            (Text(a), Text(b)) if self == Order::Time => {
                // "-infinity" and "infinity" happen to sort before and after every digit.
                let is_plain = |time: &str| !time.ends_with("BC") && time.find('-') <= Some(4);
                (is_plain(a) && is_plain(b)).then(|| a.cmp(b))
            }
            _ => None,
        }
    }
}

/// Whether `targets`, which belong to one table, take every value of `source`. It is `None` if
/// that cannot be told. The caller deals with a default partition among the targets.
pub fn covers(targets: &[&Bound], source: &Bound, orders: &[Order]) -> Option<bool> {
    match source {
        Bound::Default => None,
        Bound::List(values) => covers_list(targets, values, *orders.first()?),
        Bound::Range { from, to } => covers_range(targets, from, to, orders),
        Bound::Hash { modulus, remainder } => Some(covers_hash(targets, *modulus, *remainder)),
    }
}

/// Whether `targets` take any value at all.
pub fn cover_everything(targets: &[&Bound]) -> bool {
    if targets.contains(&&Bound::Default) || covers_hash(targets, 1, 0) {
        return true;
    }
    let (from, to) = ([BoundValue::Min], [BoundValue::Max]);
    covers_range(targets, &from, &to, &[Order::Unknown]) == Some(true)
}

fn covers_list(targets: &[&Bound], values: &[BoundValue], order: Order) -> Option<bool> {
    let mut taken = Vec::new();
    for target in targets {
        if let Bound::List(list) = target {
            taken.extend(list);
        }
    }
    let is_equal = |a, b| order.compare(a, b) == Some(Ordering::Equal);
    let is_taken = |value| taken.iter().any(|other| is_equal(value, other));
    Some(values.iter().all(is_taken))
}

fn covers_range(
    targets: &[&Bound],
    from: &[BoundValue],
    to: &[BoundValue],
    orders: &[Order],
) -> Option<bool> {
    let is_before = |a: &[BoundValue], b: &[BoundValue]| {
        for ((a, b), order) in a.iter().zip(b).zip(orders) {
            match order.compare(a, b)? {
                Ordering::Equal => {}
                unequal => return Some(unequal == Ordering::Less),
            }
        }
        Some(false)
    };
    // Each step goes to the end of the target that takes `reached`, and so uses one target up.
    let mut reached = from;
    for _ in 0..=targets.len() {
        if is_before(reached, to) == Some(false) {
            return Some(true);
        }
        let mut next = None;
        let mut is_certain = is_before(reached, to).is_some();
        for target in targets {
            let Bound::Range { from, to } = target else {
                continue;
            };
            match (is_before(reached, from), is_before(reached, to)) {
                _ if from == reached => next = Some(to),
                (Some(false), Some(true)) => next = Some(to),
                (Some(true), _) | (_, Some(false)) => {}
                _ => is_certain = false,
            }
        }
        match next {
            Some(end) => reached = end,
            None => return is_certain.then_some(false),
        }
    }
    None
}

/// Adds up the share of the source's hashes that each target takes. No two targets overlap.
fn covers_hash(targets: &[&Bound], source_modulus: u32, source_remainder: u32) -> bool {
    let mut share = 0.0;
    for target in targets {
        if let Bound::Hash { modulus, remainder } = target {
            let common = greatest_common_divisor(source_modulus, *modulus);
            if remainder % common == source_remainder % common {
                share += f64::from(common) / f64::from(*modulus);
            }
        }
    }
    share > 1.0 - 1e-10
}

fn greatest_common_divisor(a: u32, b: u32) -> u32 {
    if b == 0 {
        return a;
    }
    greatest_common_divisor(b, a % b)
}

#[cfg(test)]
mod tests {
    use super::Order::{Number, Time, Unknown};
    use super::*;

    /// Makes bounds from text such as `1..5 5..9`, `a,b c` or `0%2`.
    fn bounds(text: &str) -> Vec<Bound> {
        let mut bounds = Vec::new();
        for word in text.split(' ') {
            let sql = if let Some((from, to)) = word.split_once("..") {
                format!("FOR VALUES FROM ({from}) TO ({to})")
            } else if let Some((remainder, modulus)) = word.split_once('%') {
                format!("FOR VALUES WITH (modulus {modulus}, remainder {remainder})")
            } else {
                format!("FOR VALUES IN ({word})")
            };
            bounds.push(Bound::parse(&sql).unwrap());
        }
        bounds
    }

    #[test]
    fn partitions_may_be_cut_differently_but_leave_no_gap() {
        for (source, targets, order, expected) in [
            ("2..20", "9..100 1..9", Number, Some(true)),
            ("2..20", "10..100 1..9", Number, Some(false)),
            ("2..20", "3..100", Number, Some(false)),
            ("2..20", "MINVALUE..19.5", Number, Some(false)),
            ("1,5..2,0", "1,0..1,9 1,9..3,0", Number, Some(true)),
            ("1,5..2,0", "1,6..3,0", Number, Some(false)),
            (
                "2026-02-01..2026-03-01",
                "2026-01-01..infinity",
                Time,
                Some(true),
            ),
            (
                "2026-02-01..2026-03-01",
                "2026-01-01..2026-02-28",
                Time,
                Some(false),
            ),
            ("a..z", "m..z a..m", Unknown, Some(true)),
            ("b..y", "a..z", Unknown, None),
            ("a,NULL", "a b,NULL", Unknown, Some(true)),
            ("a,NULL", "a b", Unknown, Some(false)),
            ("1%2", "1%4 3%4", Unknown, Some(true)),
            ("1%2", "1%4 2%4 0%4", Unknown, Some(false)),
            ("1%2", "0%3 1%3 2%3", Unknown, Some(true)),
        ] {
            let parsed = bounds(targets);
            let borrowed: Vec<&Bound> = parsed.iter().collect();
            let found = covers(&borrowed, &bounds(source)[0], &[order, order]);
            assert_eq!(found, expected, "{source} in {targets}");
        }
    }

    #[test]
    fn only_partitions_without_a_gap_or_an_end_take_everything() {
        for (targets, expected) in [
            ("MINVALUE..m m..MAXVALUE", true),
            ("MINVALUE..m n..MAXVALUE", false),
            ("0%2 1%4 3%4", true),
            ("0%2 1%4", false),
            ("a b", false),
        ] {
            let parsed = bounds(targets);
            let borrowed: Vec<&Bound> = parsed.iter().collect();
            assert_eq!(cover_everything(&borrowed), expected, "{targets}");
        }
    }
}
