//! Accepts connections for every front door, but never the last few that the process could.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::server::TlsStream;
use tokio_util::either::Either;
use tracing::warn;

use crate::Tls;
use crate::tls::names_in;

/// The store opens files as it goes, and stops the broker if it cannot.
const DESCRIPTORS_FOR_THE_STORE: u64 = 48;

pub type Stream = Either<TcpStream, Box<TlsStream<TcpStream>>>;

/// A connection on which nothing has been said.
pub struct Incoming {
    pub socket: TcpStream,
    pub peer: SocketAddr,
    tls: Option<Tls>,
}

impl Incoming {
    pub fn takes_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Also returns the names in the client's certificate, if it has shown one.
    pub async fn open(self) -> io::Result<(Stream, Vec<String>)> {
        self.socket.set_nodelay(true)?;
        let Some(tls) = self.tls else { return Ok((Either::Left(self.socket), Vec::new())) };
        let stream = Box::pin(tls.acceptor().await.accept(self.socket)).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let names = certificate.map(names_in).unwrap_or_default();
        Ok((Either::Right(stream.into()), names))
    }
}

pub struct Listener {
    socket: TcpListener,
    tls: Option<Tls>,
    /// The system hands out the lowest free descriptor, so those from this one up stay free.
    first_reserved: u64,
    is_refusing: bool,
}

impl Listener {
    /// Must be called on the runtime that is to serve the connections.
    pub fn new(socket: std::net::TcpListener, tls: Option<Tls>) -> io::Result<Self> {
        let first_reserved = Self::most_descriptors();
        Ok(Self { socket: TcpListener::from_std(socket)?, tls, first_reserved, is_refusing: false })
    }

    /// Connections are refused once the process has this many open.
    pub fn most_descriptors() -> u64 {
        getrlimit(Resource::Nofile)
            .current
            .unwrap_or(u64::MAX)
            .saturating_sub(DESCRIPTORS_FOR_THE_STORE)
    }

    pub async fn next(&mut self) -> Incoming {
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) if (stream.as_raw_fd() as u64) < self.first_reserved => {
                    self.is_refusing = false;
                    return Incoming { socket: stream, peer, tls: self.tls.clone() };
                }
                Ok(_) if std::mem::replace(&mut self.is_refusing, true) => {}
                Ok(_) => warn!("refusing connections: the limit on open files is nearly reached"),
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    warn!("cannot accept a connection: {error}");
                    tokio::time::sleep(Duration::from_millis(500)).await;
                }
            }
        }
    }
}
