//! Limits the window that a TCP socket offers its peer, which is how many bytes may be on their way
//! to it. Only Linux can, with `TCP_WINDOW_CLAMP` (see tcp(7)).
//!
//! Unlike a small receive buffer, this leaves the kernel's tuning of the buffer on.

use tokio::net::TcpStream;

#[cfg(target_os = "linux")]
use nix::{libc, setsockopt_impl, sockopt_impl, sys::socket::setsockopt};

#[cfg(all(target_os = "linux", test))]
use nix::getsockopt_impl;

/// TCP has no larger window, so this one is no limit.
pub(crate) const OPEN_WINDOW_BYTES: usize = 1 << 30;

#[cfg(target_os = "linux")]
sockopt_impl!(
    TcpWindowClamp,
    SetOnly,
    libc::IPPROTO_TCP,
    libc::TCP_WINDOW_CLAMP,
    usize
);

/// The kernel forgets the limit whenever it tunes the buffer, so set it again after each read. If
/// the system refuses, reading is only slower.
#[cfg(target_os = "linux")]
pub(crate) fn limit_window(tcp: &TcpStream, bytes: usize) {
    // A sender waits for 200 ms before it fills a window that is smaller than its packets.
    const FEWEST_PACKETS: usize = 4;
    if let Ok(packet_bytes) = socket2::SockRef::from(tcp).tcp_mss() {
        let bytes = bytes.clamp(FEWEST_PACKETS * packet_bytes as usize, OPEN_WINDOW_BYTES);
        let _ = setsockopt(tcp, TcpWindowClamp, &bytes);
    }
}

#[cfg(not(target_os = "linux"))]
pub(crate) fn limit_window(_: &TcpStream, _: usize) {}

#[cfg(all(target_os = "linux", test))]
mod tests {
    use nix::sys::socket::getsockopt;
    use tokio::net::TcpListener;

    use super::*;

    sockopt_impl!(
        PresentClamp,
        GetOnly,
        libc::IPPROTO_TCP,
        libc::TCP_WINDOW_CLAMP,
        usize
    );

    #[tokio::test]
    async fn the_kernel_takes_the_limit_which_always_holds_four_packets() {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let tcp = TcpStream::connect(address).await.unwrap();
        let packet_bytes = socket2::SockRef::from(&tcp).tcp_mss().unwrap() as usize;
        for (asked, expected) in [
            (700_000, 700_000),
            (1, 4 * packet_bytes),
            (usize::MAX, OPEN_WINDOW_BYTES),
        ] {
            limit_window(&tcp, asked);
            assert_eq!(getsockopt(&tcp, PresentClamp).unwrap(), expected);
        }
    }
}
