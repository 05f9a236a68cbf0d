//! A server faster than any real one: a proxy that answers START_REPLICATION from memory, and leaves
//! all else to the real server.

use std::fs::File;
use std::io::{self, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Instant;

use nix::sys::sendfile::sendfile;

use crate::proxy::read_packet;
use crate::server::{DEADLINE, Server};

pub struct Replay {
    pub port: u16,
    times: mpsc::Receiver<f64>,
}

pub fn frame(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

impl Replay {
    pub fn new(server: &Server, frames: Vec<u8>) -> Replay {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, server_port) = (listener.local_addr().unwrap().port(), server.port());
        let mut file = tempfile::tempfile().unwrap();
        file.write_all(&frames).unwrap();
        let (frames, (report, times)) = (Arc::new(file), mpsc::channel());
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (frames, report) = (frames.clone(), report.clone());
                thread::spawn(move || {
                    let server = TcpStream::connect(("127.0.0.1", server_port))?;
                    let _ = serve(&client, &server, &frames).map(|seconds| report.send(seconds));
                    server.shutdown(Shutdown::Both)
                });
            }
        });
        Replay { port, times }
    }

    /// For the last reader: from the first frame until it ended the stream.
    pub fn seconds(&self) -> f64 {
        self.times.recv_timeout(DEADLINE).unwrap()
    }
}

fn serve(mut client: &TcpStream, mut server: &TcpStream, frames: &File) -> io::Result<f64> {
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    let (mut from, mut to) = (server.try_clone()?, client.try_clone()?);
    thread::spawn(move || io::copy(&mut from, &mut to));
    let mut packet = read_packet(&mut client, 0)?;
    while !packet[5..].starts_with(b"START_REPLICATION") {
        server.write_all(&packet)?;
        packet = read_packet(&mut client, 1)?;
    }
    client.write_all(&frame(b'W', &[0; 3]))?;
    let began = Instant::now();
    // A reader that counts rows may leave before the last commit.
    let _ = send_file(client, frames);
    while read_packet(&mut client, 1).is_ok_and(|packet| packet[0] == b'd') {}
    let seconds = began.elapsed().as_secs_f64();
    let _ = client.write_all(
        &[
            frame(b'c', b""),
            frame(b'C', b"COPY 0\0"),
            frame(b'Z', b"I"),
        ]
        .concat(),
    );
    Ok(seconds)
}

/// Sends from the page cache. Copying the frames would take longer than walsoak does to read them.
fn send_file(client: &TcpStream, file: &File) -> io::Result<()> {
    const PIECE_BYTES: usize = 1 << 30;
    let mut offset = 0;
    while sendfile(client, file, Some(&mut offset), PIECE_BYTES)? > 0 {}
    Ok(())
}
