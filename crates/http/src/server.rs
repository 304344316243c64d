//! HTTP connections, and their limits.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use axum::Router;
use axum::http::header::FORWARDED;
use axum::http::{HeaderMap, Request, Uri};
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
pub(crate) struct Peer {
    pub address: SocketAddr,
    /// What a login is taken to come from. A proxy on this machine does not make its clients local.
    pub origin: IpAddr,
    /// Whether the client has used TLS, to Warren or to a proxy.
    pub is_secure: bool,
}

impl Peer {
    fn new(address: SocketAddr, takes_tls: bool, headers: &HeaderMap) -> Self {
        let is_relayed = headers.contains_key(FORWARDED) || headers.contains_key("x-forwarded-for");
        let ip = address.ip().to_canonical();
        Self {
            address,
            origin: if is_relayed && ip.is_loopback() { Ipv4Addr::UNSPECIFIED.into() } else { ip },
            is_secure: takes_tls
                || headers.get("x-forwarded-proto").is_some_and(|it| it == "https"),
        }
    }
}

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
    let (address, takes_tls, routes) =
        (incoming.peer, incoming.takes_tls(), TowerToHyperService::new(routes));
    let (stream, _) = timeout(PATIENCE, incoming.open()).await??;
    let service = service_fn(move |mut request: Request<Body>| {
        let peer = Peer::new(address, takes_tls, request.headers());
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
