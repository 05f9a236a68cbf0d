//! A link that delays every packet, between two network namespaces. A proxy would hide what TCP
//! does over a distance.
//!
//! A namespace belongs to one thread and to the programs that it starts, and goes when they do.

use std::fs;
use std::net::TcpStream;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use nix::sched::{CloneFlags, unshare};
use nix::unistd::geteuid;
use tempfile::TempDir;

use crate::server::{Server, wait_until};

pub const SERVER_ADDRESS: &str = "10.0.0.1";
const CLIENT_ADDRESS: &str = "10.0.0.2";
const ONE_WAY: Duration = Duration::from_millis(10);

/// Does `work` on a thread with a new network namespace, if this machine has what a link needs.
pub fn in_namespaces(work: fn()) {
    if !geteuid().is_root()
        || !succeeds("command -v ip && command -v vde_switch && command -v wirefilter")
    {
        println!("\nThe distant link is left out: it needs root, ip, vde_switch and wirefilter.");
        return;
    }
    let thread = std::thread::spawn(move || {
        enter_new_namespace();
        work();
    });
    thread.join().unwrap();
}

fn enter_new_namespace() {
    unshare(CloneFlags::CLONE_NEWNET).unwrap();
    assert!(succeeds("ip link set lo up"));
}

fn succeeds(script: &str) -> bool {
    let output = Command::new("sh").args(["-c", script]).output().unwrap();
    output.status.success()
}

/// Gives the device `tap0` an address, once the program that makes it has done so.
fn bring_up(address: &str) {
    wait_until("a tap device", || succeeds("ip link set tap0 up"));
    assert!(succeeds(&format!("ip address add {address}/24 dev tap0")));
}

pub struct DistantLink {
    programs: Vec<Child>,
    dir: TempDir,
}

impl DistantLink {
    /// Leaves `server` in the present namespace, and moves this thread to the far end of the link.
    pub fn to(server: &Server) -> DistantLink {
        let mut link = DistantLink {
            programs: Vec::new(),
            dir: TempDir::new().unwrap(),
        };
        let switch = link.dir.path().join("switch").display().to_string();
        link.start("vde_switch", &["--hub", "--tap", "tap0", "--sock", &switch]);
        bring_up(SERVER_ADDRESS);
        if let Ok(name) = std::env::var("CONGESTION") {
            let name = shell_words::quote(&name);
            assert!(succeeds(&format!(
                "ip route add {CLIENT_ADDRESS} dev tap0 congctl {name}"
            )));
        }

        let rules = server.dir().join("data/pg_hba.conf");
        let present = fs::read_to_string(&rules).unwrap();
        fs::write(
            rules,
            format!("{present}host all all {CLIENT_ADDRESS}/32 scram-sha-256\n"),
        )
        .unwrap();
        server
            .configure(&[("listen_addresses", SERVER_ADDRESS)])
            .unwrap();
        server.stop().and_then(|()| server.resume()).unwrap();

        enter_new_namespace();
        let ends = format!("{switch}:tap://tap0");
        link.start(
            "wirefilter",
            &["-v", &ends, "-d", &ONE_WAY.as_millis().to_string()],
        );
        bring_up(CLIENT_ADDRESS);
        // The first connection also waits for ARP.
        for _ in 0..2 {
            let began = Instant::now();
            TcpStream::connect((SERVER_ADDRESS, server.port())).unwrap();
            eprintln!("a connection over the link took {:?}", began.elapsed());
            // wirefilter can be up to a millisecond early in each direction.
            assert!(began.elapsed() >= 2 * (ONE_WAY - Duration::from_millis(1)));
        }
        link
    }

    /// Both programs end when their standard input does.
    fn start(&mut self, program: &str, arguments: &[&str]) {
        let mut command = Command::new(program);
        command
            .args(arguments)
            .stdin(Stdio::piped())
            .stdout(Stdio::null());
        self.programs.push(command.spawn().unwrap());
    }
}

impl Drop for DistantLink {
    fn drop(&mut self) {
        for program in self.programs.iter_mut().rev() {
            let _ = program.kill();
            let _ = program.wait();
        }
    }
}
