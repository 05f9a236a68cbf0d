//! What no flag can bring about.

use super::*;
use crate::cluster::{Cluster, Installation};
use crate::connect::{Connection, Settings};
use crate::plan::{Scenario, SlotPlan, Source, builtin};
use crate::server::Endpoint;

const EVERYTHING_OF_OURS: &str = "
    SELECT slot_name::text FROM pg_replication_slots UNION ALL SELECT gid FROM pg_prepared_xacts
    UNION ALL SELECT pubname FROM pg_publication
    UNION ALL SELECT nspname FROM pg_namespace WHERE nspname LIKE 'walsoak%'";

/// Panics at its first note, which comes while preparing, or else once something has been written.
struct Panicking {
    while_preparing: bool,
}

impl Observer for Panicking {
    fn note(&mut self, _: &Note) {
        assert!(!std::mem::take(&mut self.while_preparing), "on purpose");
    }

    fn snapshot(&mut self, snapshot: Snapshot) {
        assert_eq!(snapshot.written(), Some(0), "on purpose");
    }
}

#[tokio::test]
async fn a_panic_leaves_nothing_on_the_server() {
    let cluster = Cluster::start(&Installation::newest().unwrap(), &[("fsync", "off")]).unwrap();
    let settings = Settings::exactly(&cluster.conninfo()).unwrap();
    let target = Target {
        publisher: Endpoint {
            settings: settings.clone(),
            cluster: None,
            pair: None,
        },
        subscriber: None,
    };
    let scenario = Scenario::parse(builtin::text("two-phase").unwrap()).unwrap();
    let plan = Plan {
        source: Source::OwnPublication,
        slot: SlotPlan::Durable,
        ..scenario.into_plan()
    };
    for while_preparing in [true, false] {
        let observer = &mut Panicking { while_preparing };
        let result = run(
            plan.clone(),
            &target,
            &CommandState::default(),
            observer,
            None,
        )
        .await;
        if while_preparing {
            assert_eq!(result.unwrap_err().downcast_ref(), Some(&Reason::Panicked));
        } else {
            let snapshot = result.unwrap();
            assert_eq!(snapshot.reasons[0], Reason::Panicked);
        }
        let mut connection = Connection::open(&settings, &[]).await.unwrap();
        let left: Vec<String> = connection.query_column(EVERYTHING_OF_OURS).await.unwrap();
        assert_eq!(left, [""; 0]);
    }
}
