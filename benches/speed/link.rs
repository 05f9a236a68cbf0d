//! A link that delays every packet, between two network namespaces. A proxy would hide what TCP
//! does over a distance.
//!
//! A namespace belongs to one thread and to the programs that it starts. With a link, it lasts until
//! the benchmark ends.

use std::fs::{self, File};
use std::io::{self, Read, Seek, Write};
use std::net::TcpStream;
use std::os::fd::AsRawFd;
use std::process::Command;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use nix::libc;
use nix::sched::{CloneFlags, unshare};
use nix::unistd::geteuid;

use crate::server::Server;

pub const SERVER_ADDRESS: &str = "10.0.0.1";
const CLIENT_ADDRESS: &str = "10.0.0.2";
/// A device holds this many packets until they are taken, which is more than TCP sends at once.
const QUEUED_PACKETS: usize = 30_000;
const PACKET_BYTES: usize = 1500;

#[derive(Clone, Copy)]
pub struct Conditions {
    pub round_trip: Duration,
    /// Each direction loses one packet in this many.
    pub loses_one_in: Option<u64>,
}

/// Does `work` on a thread with a new network namespace, if this machine has what a link needs.
pub fn in_namespaces(work: impl FnOnce() + Send + 'static) {
    if !geteuid().is_root() || !succeeds("command -v ip && test -c /dev/net/tun") {
        println!("\nThe distant link is left out: it needs root, ip and /dev/net/tun.");
        return;
    }
    let thread = thread::spawn(move || {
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

nix::ioctl_write_ptr_bad!(attach_device, libc::TUNSETIFF, libc::ifreq);

/// Makes a device in this thread's namespace, which the kernel names `tun0`. Reading the file takes a
/// packet that is sent through the device, and writing it delivers one.
#[allow(unsafe_code)]
fn make_device(address: &str) -> Arc<File> {
    let file = File::options().read(true).write(true).open("/dev/net/tun");
    let file = file.unwrap();
    let mut request = libc::ifreq {
        ifr_name: [0; libc::IFNAMSIZ],
        ifr_ifru: libc::__c_anonymous_ifr_ifru { ifru_slave: [0; _] },
    };
    request.ifr_ifru.ifru_flags = (libc::IFF_TUN | libc::IFF_NO_PI) as libc::c_short;
    // SAFETY: the descriptor is open, and the kernel touches only `request`.
    unsafe { attach_device(file.as_raw_fd(), &raw mut request) }.unwrap();
    assert!(succeeds(&format!(
        "ip link set tun0 up mtu {PACKET_BYTES} txqueuelen {QUEUED_PACKETS} && \
         ip address add {address}/24 dev tun0"
    )));
    Arc::new(file)
}

/// Carries packets in one direction, for as long as the benchmark runs.
fn carry(from: Arc<File>, to: Arc<File>, conditions: Conditions) {
    let (enter, on_the_way) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        let mut packet = [0; PACKET_BYTES];
        for number in 1u64.. {
            let len = (&*from).read(&mut packet).unwrap();
            let is_lost = conditions.loses_one_in.is_some_and(|n| number % n == 0);
            if !is_lost {
                let arrives = Instant::now() + conditions.round_trip / 2;
                enter.send((arrives, packet[..len].to_vec())).unwrap();
            }
        }
    });
    thread::spawn(move || {
        for (arrives, packet) in on_the_way {
            thread::sleep(arrives - Instant::now());
            (&*to).write_all(&packet).unwrap();
        }
    });
}

pub struct DistantLink {
    /// The counters of the devices in the server's namespace.
    server_devices: File,
}

impl DistantLink {
    /// Leaves `server` in the present namespace, and moves this thread to the far end of the link.
    pub fn to(server: &Server, conditions: Conditions) -> DistantLink {
        let server_end = make_device(SERVER_ADDRESS);
        let server_devices = File::open("/proc/thread-self/net/dev").unwrap();
        if let Ok(name) = std::env::var("CONGESTION") {
            let name = shell_words::quote(&name);
            assert!(succeeds(&format!(
                "ip route add {CLIENT_ADDRESS} dev tun0 congctl {name}"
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
        let client_end = make_device(CLIENT_ADDRESS);
        carry(server_end.clone(), client_end.clone(), conditions);
        carry(client_end, server_end, conditions);
        let began = Instant::now();
        TcpStream::connect((SERVER_ADDRESS, server.port())).unwrap();
        eprintln!("a connection over the link took {:?}", began.elapsed());
        assert!(began.elapsed() >= conditions.round_trip);
        DistantLink { server_devices }
    }

    /// A link that cannot keep up drops packets, and then that is what a benchmark measures.
    pub fn assert_it_dropped_nothing(mut self) {
        const SENT_AND_DROPPED: usize = 11;
        self.server_devices.rewind().unwrap();
        let table = io::read_to_string(&self.server_devices).unwrap();
        let (_, counters) = table.split_once("tun0:").unwrap();
        let dropped = counters.split_whitespace().nth(SENT_AND_DROPPED);
        assert_eq!(dropped, Some("0"), "the link dropped packets by accident");
    }
}
