//! The live view, on a pseudo-terminal that an emulator turns into a screen.

use std::fs::File;
use std::io::Read;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::thread::{self, JoinHandle};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{LocalModes, Winsize, tcgetattr, tcsetwinsize};

use crate::proxy::{Proxy, Which};
use crate::server::Server;
use crate::walsoak::{Ended, Walsoak};

const XTERM: &[(&str, &str)] = &[("TERM", "xterm")];
/// In the first line of the view, and nowhere else.
const HINT: &str = "Ctrl-C ends it";

struct Terminal {
    walsoak: Walsoak,
    master: OwnedFd,
    /// The screen, and every byte that made it.
    seen: Arc<Mutex<(vt100::Parser, Vec<u8>)>>,
    reader: JoinHandle<()>,
}

fn set_size(master: &OwnedFd, ws_col: u16, ws_row: u16) {
    tcsetwinsize(
        master,
        Winsize {
            ws_col,
            ws_row,
            ws_xpixel: 0,
            ws_ypixel: 0,
        },
    )
    .unwrap();
}

impl Terminal {
    /// Runs walsoak with its standard error on a screen of 80 by 24.
    fn start(arguments: &str, environment: &[(&str, &str)]) -> Terminal {
        let master =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&master).and_then(|()| unlockpt(&master)).unwrap();
        set_size(&master, 80, 24);
        let slave = File::options()
            .write(true)
            .open(ptsname(&master, []).unwrap().to_str().unwrap())
            .unwrap();
        let walsoak = Walsoak::start_with(arguments, |command| {
            command.stderr(slave).envs(environment.iter().copied());
        });
        let seen = Arc::new(Mutex::new((vt100::Parser::default(), Vec::new())));
        let (mut from, to) = (File::from(master.try_clone().unwrap()), seen.clone());
        let reader = thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(length @ 1..) = from.read(&mut buffer) {
                let (screen, bytes) = &mut *to.lock();
                screen.process(&buffer[..length]);
                bytes.extend(&buffer[..length]);
            }
        });
        Terminal {
            walsoak,
            master,
            seen,
            reader,
        }
    }

    /// Waits for a screen that has all of `texts`.
    #[track_caller]
    fn shows(&mut self, texts: &[&str]) -> String {
        let has_all = |screen: &String| texts.iter().all(|text| screen.contains(text));
        self.walsoak.wait_for(&texts.join(", "), |_| {
            Some(self.seen.lock().0.screen().contents()).filter(has_all)
        })
    }

    /// Waits until a whole picture of the view meets `condition`.
    #[track_caller]
    fn draws(&mut self, condition: impl Fn(Vec<&str>) -> bool) {
        self.walsoak.wait_for("a picture", |_| {
            let bytes = String::from_utf8_lossy(&self.seen.lock().1).into_owned();
            let picture = bytes.rsplit_once("\x1b[?7h")?.0.rsplit_once("\x1b[?7l")?.1;
            condition(picture.lines().collect()).then_some(())
        });
    }

    /// Presses Ctrl-C. Gives the last screen and all that was written, once the terminal is as it was.
    #[track_caller]
    fn stop(self) -> (Ended, String, String) {
        let modes = tcgetattr(&self.master).unwrap().local_modes;
        let ordinary = LocalModes::ICANON | LocalModes::ISIG | LocalModes::ECHO;
        assert!(modes.contains(ordinary), "{modes:?}");
        let ended = self.walsoak.stop();
        self.reader.join().unwrap();
        let (parser, bytes) = &*self.seen.lock();
        let (screen, bytes) = (parser.screen(), String::from_utf8_lossy(bytes).into_owned());
        assert!(
            !screen.hide_cursor() && !screen.alternate_screen() && screen.cursor_position().1 == 0
        );
        assert_eq!(
            bytes.matches("\x1b[?7l").count(),
            bytes.matches("\x1b[?7h").count()
        );
        assert!(!screen.contents().contains(HINT), "{}", screen.contents());
        (ended, screen.contents(), bytes)
    }
}

#[test]
fn it_fits_80_by_24_and_leaves_only_the_notes() {
    let server = Server::start("18", &[]);
    let mut terminal = Terminal::start(
        &format!("run '{}' --duration 1h --stall 300ms", server.conninfo()),
        XTERM,
    );
    let parts = [
        HINT,
        "min left",
        "stream up",
        "no findings",
        "worst lag",
        "█",
        "received tx/s",
        "end_to_end",
        "stall: ",
    ];
    assert_eq!(terminal.shows(&parts).matches(HINT).count(), 1);
    let (ended, screen, bytes) = terminal.stop();
    assert!(
        screen.contains("made schema") && screen.contains("metrics at"),
        "{screen}"
    );
    assert!(
        !screen.contains("worst lag") && bytes.contains("\x1b[32m"),
        "{screen}"
    );
    assert!(ended.stdout.contains("verdict") && !ended.stdout.contains('\x1b'));
}

#[test]
fn a_subscriber_leads_it() {
    let publisher = Server::start("18", &[]);
    let subscriber = Server::start("18", &[]);
    let arguments = format!(
        "run '{}' --subscriber '{}'",
        publisher.conninfo(),
        subscriber.conninfo()
    );
    let mut terminal = Terminal::start(&arguments, XTERM);
    let screen = terminal.shows(&["subscriber up", "samples", "transit"]);
    assert!(screen.contains("subscriber up, behind"), "{screen}");
    let screen = terminal.shows(&["apply lag", "reader lag"]);
    assert!(
        screen.find("apply lag") < screen.find("reader lag"),
        "{screen}"
    );
    terminal.stop();
}

#[test]
fn a_second_ctrl_c_leaves_no_view_behind() {
    let server = Server::start("18", &[]);
    let proxy = Proxy::to(&server);
    let mut terminal = Terminal::start(&format!("run {}", proxy.conninfo()), XTERM);
    terminal.shows(&["worst lag"]);
    proxy.freeze(Which::All, true);
    terminal.walsoak.signal(Signal::SIGINT);
    terminal.shows(&["finishing and cleaning up", HINT]);
    let (ended, screen, _) = terminal.stop();
    assert!(screen.contains("stopped at once"), "{screen}");
    ended.exits(3);
}

#[test]
fn it_follows_the_terminals_size_and_has_no_colour_under_no_color() {
    let server = Server::start("18", &[]);
    let mut terminal = Terminal::start(
        &format!("run '{}'", server.conninfo()),
        &[XTERM[0], ("NO_COLOR", "1")],
    );
    terminal.shows(&["end_to_end"]);
    for (columns, rows) in [(40, 10), (1, 1), (2, 3), (30, 2), (500, 12)] {
        set_size(&terminal.master, columns, rows);
        let fits = |line: &&str| line.chars().count() < columns.into();
        terminal.draws(|lines| lines.len() == usize::from(rows) - 1 && lines.iter().all(fits));
    }
    let (_, screen, bytes) = terminal.stop();
    assert!(
        screen.contains("made schema") && !bytes.contains("\x1b[0m"),
        "{screen}"
    );
}

#[test]
fn a_dumb_terminal_a_load_tool_and_tail_get_no_view() {
    let server = Server::start("18", &[]);
    server.sql("CREATE PUBLICATION p");
    let start = |command: &str, flags: &str, name| {
        Terminal::start(
            &format!("{command} '{}' {flags}", server.conninfo()),
            &[("TERM", name)],
        )
    };
    let tail = start("tail", "--publication p", "xterm");
    let mut plain = [
        start("run", "", "dumb"),
        start("watch", "--publication p -- sleep 600", "xterm"),
    ];
    plain
        .iter_mut()
        .for_each(|terminal| _ = terminal.shows(&["/s, ", "behind "]));
    for mut terminal in plain.into_iter().chain([tail]) {
        terminal
            .walsoak
            .wait_for_metric("walsoak_publisher_up", &[], |_| true);
        assert!(!terminal.stop().2.contains('\x1b'));
    }
}
