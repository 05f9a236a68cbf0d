//! Gathers what is found in the tables into one check for each rule.

use crate::model::names::some_of;
use crate::preflight::check::{Check, CheckStatus};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Rule {
    name: &'static str,
    status: CheckStatus,
    /// This says what will happen, and gives the remedy.
    advice: &'static str,
}

impl Rule {
    pub const fn failure(name: &'static str, advice: &'static str) -> Rule {
        Rule {
            name,
            status: CheckStatus::Failure,
            advice,
        }
    }

    pub const fn warning(name: &'static str, advice: &'static str) -> Rule {
        Rule {
            status: CheckStatus::Warning,
            ..Rule::failure(name, advice)
        }
    }
}

struct Finding {
    rule: Rule,
    subjects: Vec<String>,
    /// The SQL that mends the first subject.
    example: Option<String>,
}

#[derive(Default)]
pub struct Findings(Vec<Finding>);

impl Findings {
    /// Notes that `rule` holds for `subject`, which is a table or a column, perhaps with details.
    pub fn add(&mut self, rule: Rule, subject: impl Into<String>) {
        self.of(rule).subjects.push(subject.into());
    }

    pub fn add_with_sql(&mut self, rule: Rule, subject: impl Into<String>, sql: String) {
        self.add(rule, subject);
        self.of(rule).example.get_or_insert(sql);
    }

    /// Has the list say "none" if nothing is found for `rule`.
    pub fn always_list(&mut self, rule: Rule) {
        self.of(rule);
    }

    fn of(&mut self, rule: Rule) -> &mut Finding {
        let place = self.0.iter().position(|finding| finding.rule == rule);
        let place = place.unwrap_or(self.0.len());
        if place == self.0.len() {
            self.0.push(Finding {
                rule,
                subjects: Vec::new(),
                example: None,
            });
        }
        &mut self.0[place]
    }

    pub fn into_checks(self) -> Vec<Check> {
        let mut checks = Vec::new();
        for mut finding in self.0 {
            let rule = finding.rule;
            if finding.subjects.is_empty() {
                checks.push(Check::ok(rule.name, "none"));
                continue;
            }
            finding.subjects.dedup();
            let mut text = format!("{}. {}", some_of(&finding.subjects), rule.advice);
            if let Some(sql) = finding.example {
                text += &format!(", as in {sql}");
            }
            checks.push(Check {
                name: rule.name,
                status: rule.status,
                text,
            });
        }
        checks
    }
}
