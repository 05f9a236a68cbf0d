//! How fast `run` decodes, verifies and times its own rows. A proxy holds the stream back until
//! the whole load is in it, and then sends it as fast as the reader takes it.

use std::io::{self, BufReader, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use crate::contest::contest;
use crate::program::Route;
use crate::proxy::read_packet;
use crate::server::{DEADLINE, Server};
use crate::walsoak::{Walsoak, scenario};

const BODY_OFFSET: usize = 5;
/// In an XLogData frame, this is where the pgoutput message begins.
const MESSAGE_OFFSET: usize = 30;

pub fn run() {
    let server = crate::quiet_server(&[]);
    let mix = "mix = { insert = 6, update = 3, delete = 1 }";
    contest(
        "Verifying",
        ["thousand rows a second", "bytes a row"],
        &[
            ("1000 inserts a transaction", &|| {
                verify(&server, 1000, "rows = 1000, method = 'copy'")
            }),
            ("10 inserts, updates and deletes", &|| {
                verify(&server, 50_000, &format!("rows = 10, {mix}"))
            }),
            ("One insert", &|| verify(&server, 250_000, "rows = 1")),
        ],
    );
}

fn verify(server: &Server, transactions: u64, shape: &str) -> [f64; 2] {
    let load = format!(
        "[[load]]\nname = 'a'\nrate = 'max'\ntransaction = {{ {shape}, max_table_bytes = '4GB' }}"
    );
    let arguments = format!(
        "run '' {} --transactions {transactions} --streaming off",
        scenario(server, &load)
    );
    let (port, seconds) = start_proxy(server.port(), transactions);
    let environment = Route::Via(port).environment(server);
    let walsoak = Walsoak::start_with(&arguments, |command| _ = command.envs(environment));
    let ended = walsoak.finish().delivered_all();
    let rows = ended.number("load.published_rows");
    let seconds = seconds.recv_timeout(DEADLINE).unwrap();
    [rows / seconds / 1000.0, ended.number("stream.bytes") / rows]
}

/// Returns the proxy's port, and where the time from the first frame to the stream's end comes.
fn start_proxy(server_port: u16, commits: u64) -> (u16, mpsc::Receiver<f64>) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    let (report, seconds) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let report = report.clone();
            thread::spawn(move || {
                let server = TcpStream::connect(("127.0.0.1", server_port)).unwrap();
                if let Ok(seconds) = serve(&client, &server, commits) {
                    report.send(seconds).unwrap();
                }
                let _ = client.shutdown(Shutdown::Both);
            });
        }
    });
    (port, seconds)
}

/// A session that never starts a stream ends with an error.
fn serve(mut client: &TcpStream, server: &TcpStream, mut commits: u64) -> io::Result<f64> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
    let client_leaves = thread::spawn(move || {
        let _ = io::copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
        Instant::now()
    });
    let mut server = BufReader::new(server);
    let mut held = Vec::new();
    let mut is_streaming = false;
    while commits > 0 {
        let packet = read_packet(&mut server, 1)?;
        held.extend_from_slice(&packet);
        if is_streaming {
            let is_xlog_data = packet[BODY_OFFSET] == b'w';
            let is_commit = is_xlog_data && packet[MESSAGE_OFFSET] == b'C';
            commits -= u64::from(is_commit);
            continue;
        }
        // This is CopyBothResponse.
        is_streaming = packet[0] == b'W';
        if is_streaming || server.buffer().is_empty() {
            client.write_all(&held)?;
            held.clear();
        }
    }
    let began = Instant::now();
    client.write_all(&held)?;
    let _ = io::copy(&mut server, &mut client);
    Ok((client_leaves.join().unwrap() - began).as_secs_f64())
}
