//! The files in deploy/, as far as they can be tried without a service manager or a kubelet.
//! `make test-deploy` runs these tests.

mod control_plane;
mod kubernetes;
mod systemd;

use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use nix::sys::signal::Signal;

use crate::dashboard::ROOT;
use crate::server::Server;
use crate::walsoak::{Ended, Walsoak};

const PASSWORD: &str = "it's \"$ecret\" #1 = %d";

fn read(name: &str) -> String {
    fs::read_to_string(Path::new(ROOT).join("deploy").join(name)).unwrap()
}

/// Returns the standard output of a command, which must succeed without a warning.
#[track_caller]
fn output_of(command: &mut Command) -> String {
    let output = match command.output() {
        Ok(output) => output,
        Err(error) => panic!("{command:?}: {error}: run `make test-deploy`"),
    };
    let stdout = String::from_utf8_lossy(&output.stdout);
    let stderr = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && stderr.is_empty(),
        "{command:?}:\n{stderr}{stdout}"
    );
    stdout.into_owned()
}

/// Starts a publisher with a slot of the user's, and returns it with its connection service file.
fn publisher() -> (Server, String) {
    let server = Server::start("18", &[]);
    server.sql(&format!(
        "CREATE ROLE ada LOGIN REPLICATION PASSWORD $p${PASSWORD}$p$;
         GRANT CREATE ON DATABASE postgres TO ada"
    ));
    server.sql("SELECT pg_create_logical_replication_slot('theirs', 'pgoutput')");
    let services = format!(
        "[publisher]\nhost=127.0.0.1\nport={}\ndbname=postgres\nuser=ada\npassword={PASSWORD}\n",
        server.port()
    );
    (server, services)
}

fn write_with_mode(path: &Path, content: &[u8], mode: u32) {
    fs::write(path, content).unwrap();
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
}

/// Starts walsoak with only these arguments and variables, neither of which may hold the password.
fn launch(arguments: &[String], environment: &[(String, String)], metrics_port: u16) -> Walsoak {
    assert!(!format!("{arguments:?}{environment:?}").contains("ecret"));
    let mut walsoak = Walsoak::start_with("", |command| {
        command.args(arguments).env_clear();
        command.envs(environment.iter().cloned());
    });
    walsoak.metrics_port = metrics_port;
    walsoak
}

/// Takes a monitor that was started while `server` is down, and sees it find the server.
fn assert_monitor_waits_for(server: &Server, monitor: &mut Walsoak) {
    monitor.wait_for_metric("walsoak_publisher_up", &[], |up| up == 0.0);
    server.resume().unwrap();
    monitor.wait_for_metric("walsoak_slot_state", &[r#"slot="theirs""#], |_| true);
}

/// Stops walsoak as systemd and the kubelet do.
fn terminate(walsoak: Walsoak) -> Ended {
    walsoak.signal(Signal::SIGTERM);
    let ended = walsoak.finish();
    let written = format!("{}{}{}", ended.stdout, ended.stderr, ended.report);
    assert!(!written.contains("ecret"));
    ended
}

#[test]
#[ignore = "make test-deploy runs it"]
fn prometheus_accepts_the_scrape_jobs() {
    let mut promtool = Command::new("promtool");
    promtool.args(["check", "config", "deploy/prometheus.yml"]);
    output_of(promtool.current_dir(ROOT));
}
