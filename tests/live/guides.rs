//! Runs the commands of each guide as they are written, in the sandbox that the guides describe.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::server::installation;
use crate::walsoak::free_port;

fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR"))
}

/// Returns a guide's code blocks in `language`, apart from those that follow a comment.
fn blocks(guide: &str, language: &str) -> Vec<String> {
    let text = fs::read_to_string(root().join("docs/guides").join(guide)).unwrap();
    let parts: Vec<&str> = text.split("```").collect();
    let mut blocks = Vec::new();
    for pair in parts.chunks_exact(2) {
        if let Some(code) = pair[1].strip_prefix(&format!("{language}\n"))
            && !pair[0].ends_with("-->\n")
        {
            blocks.push(code.to_owned());
        }
    }
    blocks
}

/// Every command must succeed. Each of `shown` must be both in the guide and in what they print.
fn follow(guide: &str, shown: &[&str]) {
    // The last block of the first steps undoes them.
    let mut first_steps = blocks("README.md", "sh");
    let undoing = first_steps.pop().unwrap();
    let script = first_steps.concat() + &blocks(guide, "sh").concat() + &undoing;
    let publisher = installation(if guide == "upgrade.md" { "14" } else { "18" });
    let directory = tempfile::tempdir().unwrap();
    for name in ["examples", "scripts"] {
        symlink(root().join(name), directory.path().join(name)).unwrap();
    }
    let walsoak = Path::new(env!("CARGO_BIN_EXE_walsoak")).parent().unwrap();
    let path = format!("{}:{}", walsoak.display(), std::env::var("PATH").unwrap());
    let output = Command::new("timeout")
        .arg("240")
        .arg(root().join("examples/sandbox"))
        .args(["sh", "-e", "-c", &script])
        .current_dir(&directory)
        .env("PATH", path)
        .env("PG_BIN", installation("18").program(""))
        .env("PUBLISHER_PG_BIN", publisher.program(""))
        .env("SANDBOX_PORTS", format!("{} {}", free_port(), free_port()))
        .env("BEFORE", installation("17.4").program(""))
        .env("AFTER", installation("17.5").program(""))
        .output()
        .unwrap();
    let printed = String::from_utf8_lossy(&output.stdout);
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{errors}{printed}");
    let in_guide = blocks(guide, "text").concat();
    for text in shown {
        assert!(in_guide.contains(text), "{guide} does not show {text:?}");
        assert!(printed.contains(text), "no {text:?} in:\n{printed}");
    }
}

#[test]
fn a_first_soak() {
    follow(
        "first-soak.md",
        &[
            "role walsoak may replicate",
            "0 missing, 0 duplicate",
            "verdict: pass (publisher side only)",
        ],
    );
}

#[test]
fn why_a_subscription_is_behind() {
    follow(
        "subscription-lag.md",
        &[
            "visible after",
            "a lock [lock]",
            "lock on public.orders",
            "rows in 2 tables",
        ],
    );
}

#[test]
fn rehearsing_an_upgrade() {
    follow(
        "upgrade.md",
        &[
            "how much headroom?",
            "equal?                 yes",
            "verdict: pass",
        ],
    );
}

#[test]
#[ignore = "needs Debezium: `make test-debezium` runs it"]
fn soaking_debezium() {
    follow(
        "debezium.md",
        &[
            "came out after",
            "whose lag",
            "verdict: pass (publisher and pipeline)",
        ],
    );
}

#[test]
fn a_failover_drill() {
    follow(
        "failover-drill.md",
        &[
            "no standby is seen",
            "to timeline 2",
            "rows equal the publisher's",
        ],
    );
}

#[test]
fn monitoring() {
    follow(
        "monitor.md",
        &[
            "walsoak_publisher_up 1",
            r#"walsoak_slot_retained_bytes{slot="shop"}"#,
            "2 of 2 ready",
        ],
    );
}

#[test]
fn benchmarking_a_patch() {
    follow("benchmark.md", &["walsender CPU", "against before:"]);
}

fn pages_in(directory: &str) -> Vec<PathBuf> {
    let entries = root().join(directory).read_dir().unwrap();
    let paths = entries.map(|entry| entry.unwrap().path());
    paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "md"))
        .collect()
}

/// Returns the anchor that GitHub gives each heading.
fn anchors(page: &Path) -> Vec<String> {
    let text = fs::read_to_string(page).unwrap();
    let headings = text.lines().filter(|line| line.starts_with('#'));
    let anchor = |heading: &str| {
        let mut words = heading.trim_start_matches('#').trim().to_lowercase();
        words.retain(|c| c.is_alphanumeric() || " -_".contains(c));
        words.replace(' ', "-")
    };
    headings.map(anchor).collect()
}

#[test]
fn every_link_in_the_manual_leads_somewhere() {
    let mut broken = Vec::new();
    for page in ["", "docs", "docs/guides"].into_iter().flat_map(pages_in) {
        let text = fs::read_to_string(&page).unwrap();
        for rest in text.split("](").skip(1) {
            let (link, _) = rest.split_once(')').unwrap();
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() {
                page.clone()
            } else {
                page.parent().unwrap().join(file)
            };
            let is_there = || {
                target.exists() && (anchor.is_empty() || anchors(&target).contains(&anchor.into()))
            };
            if !link.starts_with("http") && !is_there() {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert_eq!(broken, [""; 0]);
}
