//! Says what is likely to be wrong with a line that has a probe row which could not be read.

use strum::VariantArray;

use super::format::{Item, parse_line};
use crate::model::PipelineFormat;

/// Returns a sentence with the likely cause and its remedy.
pub fn likely_mistake(line: &[u8], expected: PipelineFormat) -> String {
    for &format in PipelineFormat::VARIANTS {
        if format != expected && has_stamped_row(line, format) {
            return format!(
                "It looks like the output of {format}: pass --consumer-format {format}"
            );
        }
    }
    let text = String::from_utf8_lossy(line);
    let is_json = serde_json::from_str::<serde::de::IgnoredAny>(&text).is_ok();
    let advice = if text.starts_with("table ") {
        "It looks like the output of test_decoding: use the plugin wal2json, with \
         --consumer-format wal2json"
    } else if line.contains(&0) {
        "It looks like a binary format, such as Avro, Protobuf or pgoutput's own: have the \
         pipeline write JSON, as Debezium does with org.apache.kafka.connect.json.JsonConverter"
    } else if is_json && text.contains(r#"\"stamp\""#) {
        "It looks like an event inside a JSON string, as kcat -J prints it: print only the \
         record's value"
    } else if is_json {
        "It is JSON of another shape than Debezium's or wal2json's: keep the event as they write \
         it, with the columns under their own names"
    } else if text.starts_with([' ', '\t']) {
        "It looks like JSON that is spread over several lines: turn pretty printing off, or pipe \
         it through jq -c --unbuffered ."
    } else {
        "The line is not one JSON object: print each event alone on its line, without a key or a prefix"
    };
    advice.into()
}

fn has_stamped_row(line: &[u8], format: PipelineFormat) -> bool {
    let mut has_stamp = false;
    parse_line(format, line, |item| {
        if let Item::Row(event) | Item::RowWithoutDeletes(event) = item {
            has_stamp |= event.new.is_some_and(|row| row.stamp().is_some());
        }
    });
    has_stamp
}

#[cfg(test)]
mod tests {
    use super::*;
    use PipelineFormat::{Debezium, Wal2json};

    #[test]
    fn each_usual_mistake_is_named() {
        for (expected, line, named) in [
            (
                Wal2json,
                r#"{"after":{"id":1,"stamp":"probe"},"op":"c"}"#,
                "--consumer-format debezium",
            ),
            (
                Debezium,
                r#"{"action":"I","columns":[{"name":"stamp","value":"probe"}]}"#,
                "--consumer-format wal2json",
            ),
            (
                Debezium,
                "table s.t: INSERT: id[bigint]:1 stamp[text]:'probe'",
                "test_decoding",
            ),
            (Debezium, "\0\0\0\0\x01probe", "Avro"),
            (
                Debezium,
                r#"{"topic":"t","payload":"{\"stamp\":\"probe\"}"}"#,
                "kcat -J",
            ),
            (Debezium, r#"{"data":{"stamp":"probe"}}"#, "another shape"),
            (Debezium, r#"    "stamp": "probe","#, "several lines"),
            (Debezium, r#"{"id":1}:{"stamp":"probe"}"#, "without a key"),
        ] {
            let advice = likely_mistake(line.as_bytes(), expected);
            assert!(advice.contains(named), "{line}: {advice}");
        }
    }
}
