//! The shipped binary against real servers.

#[path = "../support/fixtures.rs"]
mod fixtures;
#[path = "../support/proxy.rs"]
mod proxy;
#[path = "../support/server.rs"]
mod server;
#[path = "../support/source.rs"]
mod source;
#[path = "../support/walsoak.rs"]
mod walsoak;

mod blocked_output;
mod capacity;
mod capacity_command;
mod causes;
mod cdc;
mod cdc_views;
mod chaos;
mod compose;
mod dashboard;
mod deploy;
mod diagnosis;
mod diff;
mod episodes;
mod experiment;
mod failover;
mod failover_check;
mod guards;
mod guides;
mod harm;
mod hunt;
mod lag;
mod local;
mod logging;
mod monitoring;
mod neighbours;
mod pair;
mod pipeline;
mod prerequisites;
mod readers;
mod recovery;
mod refusals;
mod rehearse;
mod release;
mod report;
mod run;
mod safety;
mod schema_check;
mod subject_views;
mod subscriber;
mod subscription_views;
mod subscription_watch;
mod tail;
mod their_publication;
mod verdicts;
mod verify;
mod view;
mod watch;
mod workloads;
