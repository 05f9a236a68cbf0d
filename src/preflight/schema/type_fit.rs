//! Whether a column of one type takes every value of another.
//!
//! A subscriber gets each value as text, and gives it to its own type's input function. No cast is
//! involved.

use crate::model::names::some_of;
use crate::server::catalog::{DataType, TypeKind};

/// A modifier that holds a length or a precision counts the four bytes of a value's header too.
const HEADER: i32 = 4;

/// These are in order from best to worst.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fit {
    Fits,
    /// Values are accepted but may change, or we cannot tell.
    Doubtful,
    /// Some values are refused.
    Narrower,
    /// It lists the labels that an enum lacks.
    LacksLabels(String),
}

pub fn text_fit(source: &DataType, target: &DataType) -> Fit {
    let of_domain = if has_own_constraint(source, target) {
        Fit::Doubtful
    } else {
        Fit::Fits
    };
    let (source, target) = (source.base(), target.base());
    let of_base = match (&source.kind, &target.kind) {
        _ if is_text(target) => fit_in_text(source, target),
        (TypeKind::Enum(sent), TypeKind::Enum(known)) => {
            let lacking: Vec<_> = sent.iter().filter(|label| !known.contains(label)).collect();
            if lacking.is_empty() {
                Fit::Fits
            } else {
                Fit::LacksLabels(some_of(lacking.iter().map(|label| format!("'{label}'"))))
            }
        }
        (TypeKind::Array(source), TypeKind::Array(target)) => text_fit(source, target),
        (TypeKind::Composite(sent), TypeKind::Composite(known)) if sent.len() == known.len() => {
            let fields = sent.iter().zip(known);
            let worst = fields.map(|(sent, known)| text_fit(sent, known)).max();
            worst.unwrap_or(Fit::Fits)
        }
        (TypeKind::Scalar, TypeKind::Scalar) => scalar_fit(source, target),
        _ => Fit::Narrower,
    };
    of_base.max(of_domain)
}

/// Whether `target` can read what `source` sends in a subscription with `binary = true`.
pub fn has_same_binary_form(source: &DataType, target: &DataType) -> bool {
    let (source, target) = (source.base(), target.base());
    let is_string = |of: &DataType| is_text(of) || matches!(of.kind, TypeKind::Enum(_));
    let is_timestamp = |of: &DataType| of.name == "timestamp" || of.name == "timestamptz";
    // An array or a row says which type each element has, and that is checked for built-in ones.
    let is_same_element = |sent: &DataType, known: &DataType| {
        let is_checked = sent.is_built_in && known.is_built_in;
        (!is_checked || sent.name == known.name) && has_same_binary_form(sent, known)
    };
    match (&source.kind, &target.kind) {
        (TypeKind::Array(sent), TypeKind::Array(known)) => is_same_element(sent, known),
        (TypeKind::Composite(sent), TypeKind::Composite(known)) => {
            let mut fields = sent.iter().zip(known);
            fields.all(|(sent, known)| is_same_element(sent, known))
        }
        _ => {
            source.name == target.name
                || ((is_string(source) || source.name == "json") && is_string(target))
                || (is_timestamp(source) && is_timestamp(target))
        }
    }
}

/// Whether `target` is a domain with a constraint that `source` lacks, going by their names.
fn has_own_constraint(source: &DataType, target: &DataType) -> bool {
    let known = domain_constraints(source);
    let mut own = domain_constraints(target).into_iter();
    own.any(|constraint| !known.contains(&constraint))
}

fn domain_constraints(data_type: &DataType) -> Vec<&str> {
    let TypeKind::Domain {
        base,
        not_null,
        checks,
    } = &data_type.kind
    else {
        return Vec::new();
    };
    let mut constraints = domain_constraints(base);
    constraints.extend(checks.iter().map(String::as_str));
    if *not_null {
        constraints.push("NOT NULL");
    }
    constraints
}

fn is_text(data_type: &DataType) -> bool {
    matches!(data_type.kind, TypeKind::Scalar)
        && ["text", "varchar", "bpchar", "citext"].contains(&data_type.name.as_str())
}

fn fit_in_text(source: &DataType, target: &DataType) -> Fit {
    if target.modifier < HEADER {
        return Fit::Fits;
    }
    let longest = match (&source.kind, source.name.as_str()) {
        (TypeKind::Enum(labels), _) => {
            let lengths = labels.iter().map(|label| label.chars().count() as i32);
            lengths.max().unwrap_or(0)
        }
        (_, "varchar" | "bpchar") if source.modifier >= HEADER => source.modifier - HEADER,
        (_, "numeric") if source.modifier >= HEADER => {
            let (whole, scale) = numeric_digits(source.modifier);
            let fraction = if scale > 0 { scale + 1 } else { 0 };
            1 + whole.max(1) + fraction
        }
        (_, "bool") => 1,
        (_, "int2") => 6,
        (_, "int4") => 11,
        (_, "int8") => 20,
        (_, "uuid") => 36,
        (_, "name") => 63,
        (TypeKind::Array(_), _) | (_, "numeric" | "json" | "jsonb" | "xml" | "bytea") => i32::MAX,
        _ if is_text(source) => i32::MAX,
        _ => return Fit::Doubtful,
    };
    fits_if(longest <= target.modifier - HEADER)
}

fn scalar_fit(source: &DataType, target: &DataType) -> Fit {
    let is_unlimited = target.modifier < 0;
    if source.name == target.name && (is_unlimited || source.modifier == target.modifier) {
        return Fit::Fits;
    }
    // What an extension's type reads or writes is unknown to us.
    if !target.is_built_in || !(source.is_built_in || is_text(source)) {
        return Fit::Doubtful;
    }
    match (source.name.as_str(), target.name.as_str()) {
        ("int2", "int4" | "int8" | "float4" | "float8")
        | ("int4" | "oid", "int8" | "float8")
        | ("float4", "float8")
        | ("date", "timestamp" | "timestamptz")
        | ("jsonb", "json")
        | ("cidr", "inet")
        | ("macaddr", "macaddr8")
        | ("int4range", "int8range" | "numrange")
        | ("int8range", "numrange") => Fit::Fits,
        (_, "numeric") => fit_in_numeric(source, target),
        ("numeric", "int2" | "int4" | "int8") if source.modifier >= HEADER => {
            let (whole, scale) = numeric_digits(source.modifier);
            fits_if(scale <= 0 && Some(whole) < integer_digits(target))
        }
        ("bit" | "varbit", "varbit") => {
            fits_if(is_unlimited || (0..=target.modifier).contains(&source.modifier))
        }
        ("timestamp" | "timestamptz" | "time" | "timetz", _) if source.name == target.name => {
            // Without a modifier they have six digits after the second.
            if target.modifier >= 6 || (0..=target.modifier).contains(&source.modifier) {
                Fit::Fits
            } else {
                Fit::Doubtful
            }
        }
        ("int4" | "int8" | "numeric", "float4" | "float8")
        | ("int2" | "int4" | "int8" | "numeric", "json" | "jsonb" | "money")
        | ("timestamp" | "timestamptz", "timestamp" | "timestamptz" | "date" | "time" | "timetz")
        | ("time" | "timetz", "time" | "timetz" | "interval")
        | ("tsrange" | "tstzrange" | "daterange", "tsrange" | "tstzrange")
        | ("interval", "interval")
        | ("json", "jsonb")
        | (_, "name" | "char" | "bytea") => Fit::Doubtful,
        _ => Fit::Narrower,
    }
}

fn fit_in_numeric(source: &DataType, target: &DataType) -> Fit {
    let (whole, scale) = match (source.name.as_str(), integer_digits(source)) {
        (_, Some(digits)) => (digits, 0),
        ("numeric", _) if source.modifier >= HEADER => numeric_digits(source.modifier),
        ("numeric" | "float4" | "float8", _) => return fits_if(target.modifier < HEADER),
        _ => return Fit::Narrower,
    };
    if target.modifier < HEADER {
        return Fit::Fits;
    }
    let (room, target_scale) = numeric_digits(target.modifier);
    if target_scale >= scale {
        return fits_if(whole <= room);
    }
    // Rounding 9.99 up takes one more digit.
    if whole < room {
        Fit::Doubtful
    } else {
        Fit::Narrower
    }
}

/// Returns how many digits the largest value of an integer type has.
fn integer_digits(data_type: &DataType) -> Option<i32> {
    match data_type.name.as_str() {
        "int2" => Some(5),
        "int4" | "oid" => Some(10),
        "int8" => Some(19),
        _ => None,
    }
}

/// Returns the digits before the point and after it: see `make_numeric_typmod` in numeric.c.
fn numeric_digits(modifier: i32) -> (i32, i32) {
    let packed = modifier - HEADER;
    let precision = (packed >> 16) & 0xffff;
    let scale = ((packed & 0x7ff) ^ 1024) - 1024;
    (precision - scale, scale)
}

fn fits_if(condition: bool) -> Fit {
    if condition { Fit::Fits } else { Fit::Narrower }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::Fit::{Doubtful, Fits, LacksLabels, Narrower};
    use super::*;

    /// Makes a type from text such as `int4`, `numeric 5 2` or `[] varchar 10`.
    fn named(text: &str) -> DataType {
        let mut data_type = DataType {
            modifier: -1,
            is_built_in: true,
            ..DataType::default()
        };
        let words: Vec<&str> = text.split(' ').collect();
        let rest = || Arc::new(named(&words[1..].join(" ")));
        let number = |word: &str| word.parse::<i32>().unwrap();
        data_type.name = words[0].into();
        match words[..] {
            ["[]", ..] => data_type.kind = TypeKind::Array(rest()),
            ["domain" | "checked", ..] => {
                data_type.kind = TypeKind::Domain {
                    base: rest(),
                    not_null: words[0] == "checked",
                    checks: Vec::new(),
                }
            }
            ["enum", ..] => {
                data_type.kind = TypeKind::Enum(words[1..].iter().map(|w| w.to_string()).collect());
            }
            [_, length] => data_type.modifier = number(length) + HEADER,
            [_, precision, scale] => {
                data_type.modifier = (number(precision) << 16 | number(scale) & 0x7ff) + HEADER;
            }
            _ => {}
        }
        data_type
    }

    #[test]
    fn a_type_fits_if_it_takes_every_value() {
        for (source, target, expected) in [
            ("int4", "int8", Fits),
            ("int8", "int4", Narrower),
            ("int8", "float8", Doubtful),
            ("int4", "numeric 12 2", Fits),
            ("int4", "numeric 11 2", Narrower),
            ("numeric 9 0", "int4", Fits),
            ("numeric 10 0", "int4", Narrower),
            ("numeric 4 1", "int8", Narrower),
            ("numeric 2 -3", "numeric 5 0", Fits),
            ("numeric 2 -3", "numeric 4 0", Narrower),
            ("numeric 10 2", "numeric 10 3", Narrower),
            ("numeric 10 2", "numeric 9 1", Narrower),
            ("numeric 10 2", "numeric 10 1", Doubtful),
            ("numeric", "numeric 30 2", Narrower),
            ("varchar 10", "varchar 9", Narrower),
            ("varchar 10", "bpchar 10", Fits),
            ("text", "varchar 500", Narrower),
            ("uuid", "varchar 36", Fits),
            ("[] point", "text", Fits),
            ("text", "uuid", Narrower),
            ("[] domain int8", "domain [] int4", Narrower),
            ("[] int4", "int4", Narrower),
            ("int4", "checked int8", Doubtful),
            ("checked int4", "checked int8", Fits),
            ("enum a b", "enum c b a", Fits),
            ("[] enum a b", "[] enum a", LacksLabels("'b'".into())),
            ("text", "enum a", Narrower),
        ] {
            let found = text_fit(&named(source), &named(target));
            assert_eq!(found, expected, "{source} to {target}");
        }
    }

    #[test]
    fn binary_takes_no_wider_type() {
        for (source, target, expected) in [
            ("int4", "int8", false),
            ("int4", "text", false),
            ("int4", "domain int4", true),
            ("varchar 5", "text", true),
            ("[] varchar 5", "[] text", false),
        ] {
            let found = has_same_binary_form(&named(source), &named(target));
            assert_eq!(found, expected, "{source} to {target}");
        }
    }
}
