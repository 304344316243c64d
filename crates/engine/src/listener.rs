//! Accepts connections for every front door, but never the last few that the process could.

use std::io;
use std::net::SocketAddr;
use std::os::fd::AsRawFd;
use std::time::Duration;

use rustix::process::{Resource, getrlimit};
use tokio::net::{TcpListener, TcpStream};
use tracing::warn;

/// The store opens files as it goes, and stops the broker if it cannot.
const DESCRIPTORS_FOR_THE_STORE: u64 = 48;

pub struct Listener {
    socket: TcpListener,
    /// The system hands out the lowest free descriptor, so those from this one up stay free.
    first_reserved: u64,
    is_refusing: bool,
}

impl Listener {
    /// Must be called on the runtime that is to serve the connections.
    pub fn new(socket: std::net::TcpListener) -> io::Result<Self> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let first_reserved = limit.saturating_sub(DESCRIPTORS_FOR_THE_STORE);
        Ok(Self { socket: TcpListener::from_std(socket)?, first_reserved, is_refusing: false })
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.socket.local_addr()
    }

    pub async fn next(&mut self) -> (TcpStream, SocketAddr) {
        loop {
            match self.socket.accept().await {
                Ok((stream, peer)) if (stream.as_raw_fd() as u64) < self.first_reserved => {
                    self.is_refusing = false;
                    return (stream, peer);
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
