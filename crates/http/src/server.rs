//! HTTP connections, and their limits.

use std::net::SocketAddr;
use std::time::Duration;

use axum::Router;
use axum::http::{Request, Uri};
use hyper::body::Incoming as Body;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::time::timeout;
use tracing::debug;
use warren_engine::{Incoming, Listener};

/// How long a client may take over TLS, sit idle, or leave an answer unread.
const PATIENCE: Duration = Duration::from_secs(75);
const LONGEST_HEAD: usize = 64 << 10;

/// Who a request is from.
#[derive(Clone, Copy)]
pub(crate) struct Peer(pub SocketAddr);

pub(crate) async fn accept(mut listener: Listener, routes: Router) {
    loop {
        let (incoming, routes) = (listener.next().await, routes.clone());
        tokio::spawn(async move {
            let peer = incoming.peer;
            if let Err(error) = converse(incoming, routes).await {
                debug!(%peer, "an HTTP connection ended: {error}");
            }
        });
    }
}

async fn converse(incoming: Incoming, routes: Router) -> Result<(), axum::BoxError> {
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&incoming.socket).set_tcp_user_timeout(Some(PATIENCE))?;
    let (peer, routes) = (Peer(incoming.peer), TowerToHyperService::new(routes));
    let (stream, _) = timeout(PATIENCE, incoming.open()).await??;
    let service = service_fn(move |mut request: Request<Body>| {
        request.extensions_mut().insert(peer);
        tidied(request.uri()).into_iter().for_each(|uri| *request.uri_mut() = uri);
        routes.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(PATIENCE).max_buf_size(LONGEST_HEAD);
    Ok(builder.serve_connection(TokioIo::new(stream), service).await?)
}

/// RabbitMQ takes a slash at the end of a path, and an empty name for the default exchange.
fn tidied(uri: &Uri) -> Option<Uri> {
    let path = uri.path();
    if !path.starts_with("/api/") || !(path.ends_with('/') || path.contains("//")) {
        return None;
    }
    let path = path.strip_suffix('/').unwrap_or(path);
    let path = if path.starts_with("/api/exchanges/") {
        path.replacen("//", "/amq.default/", 1)
    } else {
        path.into()
    };
    format!("{path}?{}", uri.query().unwrap_or_default()).parse().ok()
}
