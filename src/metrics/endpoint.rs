//! Serves `/metrics`, from a thread of its own.
//!
//! Each connection takes one of the process's file descriptors, and a run needs those to write its
//! report and to clean up. So connections are limited in number and in time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::net::SocketAddr;
use std::thread;
use std::time::Duration;

use anyhow::Result;
use hyper::header::{CONTENT_TYPE, HeaderValue};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{Request, Response};
use hyper_util::rt::TokioIo;
use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle, PrometheusRecorder};
use metrics_util::MetricKindMask;
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinHandle;

use super::catalogue::BUCKETS;
use super::registry::{EXPIRY, render};

const MOST_CONNECTIONS: usize = 32;
/// A connection serves one request, within this time. It is Prometheus's default `scrape_timeout`.
const CONNECTION_LIFETIME: Duration = Duration::from_secs(10);
const PAUSE_AFTER_ACCEPT_ERROR: Duration = Duration::from_millis(100);

/// Listens on `address` for as long as the process lives, and returns the recorder that it shows.
pub fn serve(address: SocketAddr) -> Result<PrometheusRecorder> {
    let recorder = PrometheusBuilder::new()
        .set_buckets(&BUCKETS)?
        .idle_timeout(
            MetricKindMask::COUNTER | MetricKindMask::GAUGE,
            Some(EXPIRY),
        )
        .build_recorder();
    let listener = std::net::TcpListener::bind(address)?;
    listener.set_nonblocking(true)?;
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()?;
    let listener = {
        let _context = runtime.enter();
        TcpListener::from_std(listener)?
    };
    let metrics = recorder.handle();
    thread::Builder::new()
        .name("metrics-server".into())
        .spawn(move || runtime.block_on(accept_connections(listener, metrics)))?;
    Ok(recorder)
}

async fn accept_connections(listener: TcpListener, metrics: PrometheusHandle) {
    let mut connections: VecDeque<JoinHandle<()>> = VecDeque::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(PAUSE_AFTER_ACCEPT_ERROR).await;
            continue;
        };
        connections.retain(|connection| !connection.is_finished());
        // The oldest makes room, so that idle connections cannot keep a scrape out.
        if connections.len() == MOST_CONNECTIONS
            && let Some(oldest) = connections.pop_front()
        {
            oldest.abort();
            let _ = oldest.await;
        }
        connections.push_back(tokio::spawn(serve_connection(stream, metrics.clone())));
        // A request that has arrived is answered before further connections can push it out.
        tokio::task::yield_now().await;
    }
}

async fn serve_connection(stream: TcpStream, metrics: PrometheusHandle) {
    let service =
        service_fn(|request| std::future::ready(Ok::<_, Infallible>(respond(&request, &metrics))));
    let serving = http1::Builder::new()
        .keep_alive(false)
        .serve_connection(TokioIo::new(stream), service);
    let _ = tokio::time::timeout(CONNECTION_LIFETIME, serving).await;
}

fn respond<B>(request: &Request<B>, metrics: &PrometheusHandle) -> Response<String> {
    let mut response = Response::new(match request.uri().path() {
        "/health" => "OK".into(),
        _ => render(metrics),
    });
    let plain_text = HeaderValue::from_static("text/plain");
    response.headers_mut().insert(CONTENT_TYPE, plain_text);
    response
}
