//! HTTP connections and their limits, for every front door that has them.

use std::convert::Infallible;
use std::error::Error;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::time::Duration;

use hyper::body::{Body, Incoming as RequestBody};
use hyper::header::FORWARDED;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Request, Response};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::time::timeout;
use tracing::debug;

use crate::Listener;

/// How long a client may take over TLS, sit idle, or leave an answer unread.
const PATIENCE: Duration = Duration::from_secs(75);
const LONGEST_HEAD: usize = 64 << 10;

type AnyError = Box<dyn Error + Send + Sync>;

/// Who a request is from.
#[derive(Clone, Copy)]
pub struct Peer {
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

impl Listener {
    /// Each connection gets a handler of its own. Never returns.
    pub async fn serve_http<H, F, B>(mut self, new_handler: impl Fn() -> H)
    where
        H: Fn(Request<RequestBody>, Peer) -> F + Send + 'static,
        F: Future<Output = Response<B>> + Send + 'static,
        B: Body<Data: Send, Error: Into<AnyError>> + Send + 'static,
    {
        loop {
            let (incoming, handle) = (self.next().await, new_handler());
            let (address, takes_tls) = (incoming.peer, incoming.takes_tls());
            let service = service_fn(move |request: Request<RequestBody>| {
                let peer = Peer::new(address, takes_tls, request.headers());
                let response = handle(request, peer);
                async { Ok::<_, Infallible>(response.await) }
            });
            let converse = async move {
                #[cfg(target_os = "linux")]
                socket2::SockRef::from(&incoming.socket).set_tcp_user_timeout(Some(PATIENCE))?;
                let (stream, _) = timeout(PATIENCE, incoming.open()).await??;
                let mut builder = http1::Builder::new();
                builder
                    .timer(TokioTimer::new())
                    .header_read_timeout(PATIENCE)
                    .max_buf_size(LONGEST_HEAD);
                Ok::<_, AnyError>(builder.serve_connection(TokioIo::new(stream), service).await?)
            };
            tokio::spawn(async move {
                if let Err(error) = converse.await {
                    debug!(peer = %address, "an HTTP connection ended: {error}");
                }
            });
        }
    }
}
