//! Reads the publications out of a `START_REPLICATION` command, as the server does: the command by
//! repl_scanner.l and repl_gram.y, and the list by `SplitIdentifierString` in varlena.c.

/// The server shortens a longer name, at a place that depends on its encoding.
const LONGEST_NAME_BYTES: usize = 63;

/// Returns the publications that `command` asks for, or `None` unless they are certain.
pub fn publication_names(command: &str) -> Option<Vec<String>> {
    let mut text = Cursor(command);
    text.expect("START_REPLICATION")?;
    text.expect("SLOT")?;
    text.name(&[])?;
    text.expect("LOGICAL")?;
    let _position = text.name(&['('])?;
    text.expect("(")?;
    let mut lists = Vec::new();
    loop {
        let option = text.name(&[',', ')', '\''])?;
        let mut value = String::new();
        if text.skip("'") {
            value = text.quoted('\'')?;
        }
        if option == "publication_names" {
            lists.push(value);
        }
        if !text.skip(",") {
            break;
        }
    }
    text.expect(")")?;
    text.skip(";");
    match lists.as_slice() {
        [list] if text.is_at_end() => split_names(list),
        _ => None,
    }
}

fn split_names(list: &str) -> Option<Vec<String>> {
    let mut text = Cursor(list);
    let mut names = Vec::new();
    loop {
        let name = text.name(&[','])?;
        if name.len() > LONGEST_NAME_BYTES {
            return None;
        }
        names.push(name);
        if text.is_at_end() {
            return Some(names);
        }
        text.expect(",")?;
    }
}

/// The text that is still to be read.
struct Cursor<'t>(&'t str);

impl Cursor<'_> {
    fn is_at_end(&self) -> bool {
        self.0.trim_ascii_start().is_empty()
    }

    /// Moves past `token` if that comes next, and returns whether it did.
    fn skip(&mut self, token: &str) -> bool {
        let Some(rest) = self.0.trim_ascii_start().strip_prefix(token) else {
            return false;
        };
        self.0 = rest;
        true
    }

    fn expect(&mut self, token: &str) -> Option<()> {
        if self.skip(token) { Some(()) } else { None }
    }

    /// Reads up to the closing `quote`. Within the text, a quote is doubled.
    fn quoted(&mut self, quote: char) -> Option<String> {
        let mut text = String::new();
        loop {
            let (part, rest) = self.0.split_once(quote)?;
            text += part;
            self.0 = rest;
            let Some(rest) = rest.strip_prefix(quote) else {
                return Some(text);
            };
            text.push(quote);
            self.0 = rest;
        }
    }

    /// Reads a name in double quotes, or a bare one, which ends at white space or one of `ends`.
    fn name(&mut self, ends: &[char]) -> Option<String> {
        if self.skip("\"") {
            return self.quoted('"');
        }
        let text = self.0.trim_ascii_start();
        let end = text.find(|c: char| c.is_ascii_whitespace() || ends.contains(&c));
        let (name, rest) = text.split_at(end.unwrap_or(text.len()));
        // The locale decides whether other capitals are folded, and the version whether a vertical
        // tab is white space.
        let is_in_doubt = |c: char| c.is_control() || (c.is_uppercase() && !c.is_ascii());
        if name.is_empty() || name.contains(is_in_doubt) {
            return None;
        }
        self.0 = rest;
        Some(name.to_ascii_lowercase())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(options: &str) -> Option<Vec<String>> {
        publication_names(&format!(
            "START_REPLICATION SLOT \"s\" LOGICAL 0/1A2B {options}"
        ))
    }

    #[test]
    fn names_are_read_as_the_server_reads_them() {
        for (options, expected) in [
            (
                r#"(proto_version '4', origin 'any', publication_names '"a","B"')"#,
                &["a", "B"][..],
            ),
            (
                r#"("proto_version" '1', "publication_names" 'Feed , x', "messages" 'true');"#,
                &["feed", "x"],
            ),
            (
                r#"(binary, PUBLICATION_NAMES '"a, ""b""", "it''s",c\d')"#,
                &["a, \"b\"", "it's", "c\\d"],
            ),
            (
                "(x 'publication_names ''decoy''', publication_names 'größe')",
                &["größe"],
            ),
        ] {
            assert_eq!(names(options).unwrap(), expected, "{options}");
        }
    }

    #[test]
    fn what_is_not_certain_is_not_read() {
        let long = format!("(publication_names '{}')", "a".repeat(64));
        for options in [
            "",
            "(proto_version '1')",
            "(publication_names '')",
            "(publication_names 'a b')",
            "(publication_names 'a,')",
            "(publication_names '\"a')",
            "(publication_names 'Ärger')",
            "(publication_names 'a', publication_names 'b')",
            "(publication_names 'a') and more",
            &long,
        ] {
            assert_eq!(names(options), None, "{options}");
        }
        let sql =
            "SELECT pg_logical_slot_get_binary_changes('s', NULL, 1, 'publication_names', 'a')";
        assert_eq!(publication_names(sql), None);
    }

    #[test]
    fn no_beginning_of_a_command_is_taken_for_all_of_it() {
        let options = r#"(proto_version '1', publication_names '"a'')",b')"#;
        assert_eq!(names(options).unwrap(), ["a')", "b"]);
        for end in 0..options.len() {
            assert_eq!(names(&options[..end]), None, "{}", &options[..end]);
        }
    }
}
