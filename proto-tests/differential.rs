//! Random SQL on a live server: the tables rebuilt from the decoded changes must equal its own, in
//! every mode. This is a short hunt that works round known bugs. `WALSOAK_SEED` picks other cases.

use std::time::Duration;

use tokio_util::sync::CancellationToken;
use walsoak::internal::{Finding, HuntObserver, HuntReport, HuntRequest, hunt};

use crate::server::{installation, versions};

const CASES: u64 = 30;

struct Printer;

impl HuntObserver for Printer {
    fn progress(&mut self, _: &HuntReport) {}

    fn note(&mut self, text: &str) {
        println!("{text}");
    }

    fn store(&mut self, _: &HuntReport, finding: &Finding, _: &str) -> anyhow::Result<String> {
        panic!("{finding:#?}");
    }
}

#[tokio::test]
async fn tables_rebuilt_from_decoded_changes_equal_the_publishers() {
    let seed = std::env::var("WALSOAK_SEED")
        .map_or(1, |seed| seed.parse().expect("WALSOAK_SEED is a number"));
    for version in versions() {
        let request = HuntRequest {
            installation: installation(&version),
            seed,
            duration: Duration::MAX,
            max_cases: CASES,
            ignores_known: true,
        };
        let (report, result) = hunt(&request, &CancellationToken::new(), &mut Printer).await;
        result.unwrap();
        assert_eq!((report.cases_run, report.cases_abandoned), (CASES, 0));

        // Equal tables would prove little if the cases had missed what the modes are for.
        let coverage = report.coverage;
        let mut tags = String::from("BCRIUDTSEcA");
        if request.installation.version.0 >= 15 {
            tags += "bPpKr";
        }
        for tag in tags.chars() {
            assert!(
                coverage.messages.contains_key(&tag),
                "no {tag} on {version}"
            );
        }
        assert!(coverage.rows_compared_with_streams > 200, "{coverage:?}");
        assert!(coverage.rows_compared_with_subscribers > 0, "{coverage:?}");
        assert!(coverage.unchanged_toast_values > 0, "{coverage:?}");
        assert!(coverage.changes_of_aborted_savepoints > 0, "{coverage:?}");
    }
}
