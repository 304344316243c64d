//! Connections between nodes: TLS 1.3 in which each end proves that it knows the cluster's secret,
//! and typed messages over it.

mod frames;
mod keys;

use std::io;
use std::time::Duration;

use socket2::{SockRef, TcpKeepalive};
use tokio::io::BufReader;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_rustls::rustls::pki_types::ServerName;
use tokio_rustls::rustls::{self, AlertDescription};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

pub use crate::frames::{Reader, Writer};

/// The versions of the messages that this code speaks, the preferred first. TLS picks one that
/// both ends know, which is what lets a cluster be upgraded one node at a time.
const PROTOCOLS: [&[u8]; 1] = [b"warren/1"];

/// How long a handshake may take, and how long sent bytes may go unacknowledged.
const PATIENCE: Duration = Duration::from_secs(3);

/// TLS on its own would read the socket 4 KiB at a time.
const SOCKET_READ: usize = 128 << 10;

type Stream = TlsStream<BufReader<TcpStream>>;

#[derive(Debug, thiserror::Error)]
pub enum PeerError {
    #[error("it has a different cluster secret")]
    WrongSecret,
    #[error("its version of Warren is too far from this one's")]
    WrongVersion,
    #[error("it does not speak as a Warren node does: {0}")]
    Foreign(String),
    #[error("it does not answer")]
    Silent,
    #[error("it closed the connection")]
    Closed,
    #[error("{0}")]
    Io(io::Error),
}

impl From<io::Error> for PeerError {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::{BrokenPipe, ConnectionReset, TimedOut, UnexpectedEof};
        use rustls::Error::{AlertReceived, InvalidCertificate, NoApplicationProtocol};
        match (error.get_ref().and_then(|inner| inner.downcast_ref()), error.kind()) {
            (Some(InvalidCertificate(_) | AlertReceived(AlertDescription::AccessDenied)), _) => {
                Self::WrongSecret
            }
            (Some(NoApplicationProtocol), _)
            | (Some(AlertReceived(AlertDescription::NoApplicationProtocol)), _) => {
                Self::WrongVersion
            }
            (Some(other), _) => Self::Foreign(other.to_string()),
            (None, UnexpectedEof | ConnectionReset | BrokenPipe) => Self::Closed,
            (None, TimedOut) => Self::Silent,
            (None, _) => Self::Io(error),
        }
    }
}

impl PeerError {
    /// Of an attempt to connect: whether the machine answered, and no process did.
    pub fn is_nobody_there(&self) -> bool {
        match self {
            Self::Io(error) => error.kind() == io::ErrorKind::ConnectionRefused,
            other => matches!(other, Self::Closed),
        }
    }
}

/// Both ends of one connection.
pub struct Connection {
    pub reader: Reader,
    pub writer: Writer,
}

/// Makes and takes connections for those who know one secret.
#[derive(Clone)]
pub struct Transport {
    connector: TlsConnector,
    acceptor: TlsAcceptor,
}

impl Transport {
    /// Takes some tens of milliseconds, to make guessing slow.
    pub fn new(secret: &[u8]) -> Self {
        let (client, server) = keys::configs(secret).expect("the key and versions are fixed");
        Self { connector: client.into(), acceptor: server.into() }
    }

    /// `address` is `HOST:PORT`. The name is looked up anew each time.
    pub async fn connect(&self, address: &str) -> Result<Connection, PeerError> {
        // Nothing checks it: the key is what says who a peer is.
        let name = ServerName::from(std::net::Ipv4Addr::UNSPECIFIED);
        shake_hands(async {
            let socket = prepare(TcpStream::connect(address).await?)?;
            Ok(self.connector.connect(name, socket).await?.into())
        })
        .await
    }

    pub async fn accept(&self, socket: TcpStream) -> Result<Connection, PeerError> {
        shake_hands(async { Ok(self.acceptor.accept(prepare(socket)?).await?.into()) }).await
    }
}

fn prepare(socket: TcpStream) -> io::Result<BufReader<TcpStream>> {
    socket.set_nodelay(true)?;
    let options = SockRef::from(&socket);
    options.set_tcp_keepalive(&TcpKeepalive::new().with_time(PATIENCE).with_interval(PATIENCE))?;
    // Or a connection would sit out TCP's long back-off after a partition has healed.
    #[cfg(target_os = "linux")]
    options.set_tcp_user_timeout(Some(PATIENCE))?;
    Ok(BufReader::with_capacity(SOCKET_READ, socket))
}

async fn shake_hands(
    handshake: impl Future<Output = io::Result<Stream>>,
) -> Result<Connection, PeerError> {
    let stream = timeout(PATIENCE, handshake).await.map_err(|_| PeerError::Silent)??;
    Ok(frames::split(stream))
}

#[cfg(test)]
mod tests {
    use bytes::Bytes;
    use tokio::io::{AsyncReadExt, AsyncWriteExt};
    use tokio::net::TcpListener;

    use super::*;

    type Outcome = Result<Connection, PeerError>;

    async fn listen() -> (TcpListener, String) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        (listener, address)
    }

    async fn meet(caller: &str, listener: TcpListener, address: &str) -> (Outcome, Outcome) {
        let (caller, called) = (Transport::new(caller.as_bytes()), Transport::new(b"right"));
        tokio::join!(caller.connect(address), async {
            called.accept(listener.accept().await.unwrap().0).await
        })
    }

    #[tokio::test]
    async fn messages_arrive_whole_and_nobody_on_the_way_can_read_them() {
        let ((listener, address), (tap, tapped)) = (listen().await, listen().await);
        let overheard = tokio::spawn(async move {
            let (mut from_caller, mut to_caller) = tap.accept().await.unwrap().0.into_split();
            let (mut from_called, mut to_called) =
                TcpStream::connect(address).await.unwrap().into_split();
            tokio::spawn(async move { tokio::io::copy(&mut from_called, &mut to_caller).await });
            let mut heard = Vec::new();
            while let Ok(len @ 1..) = from_caller.read_buf(&mut heard).await {
                to_called.write_all(&heard[heard.len() - len..]).await.unwrap();
            }
            heard
        });
        let (caller, called) = meet("right", listener, &tapped).await;
        let (mut caller, mut called) = (caller.unwrap(), called.unwrap());
        let parts = [Bytes::from("card 4242 ".repeat(100_000)), Bytes::from("the end")];

        let (sent, received) = tokio::join!(
            caller.writer.send_with("card 4242", &parts),
            called.reader.next_with::<String>()
        );

        sent.unwrap();
        assert_eq!(received.unwrap(), ("card 4242".into(), parts.concat().into()));
        drop(caller);
        let overheard = overheard.await.unwrap();
        assert!(overheard.len() > 1_000_000);
        assert!(!overheard.windows(9).any(|bytes| bytes == b"card 4242"));
    }

    #[tokio::test]
    async fn both_ends_name_a_wrong_secret() {
        let (listener, address) = listen().await;
        let (caller, called) = meet("wrong", listener, &address).await;
        assert!(matches!(caller, Err(PeerError::WrongSecret)), "{:?}", caller.err());
        assert!(matches!(called, Err(PeerError::WrongSecret)), "{:?}", called.err());
    }

    #[tokio::test]
    async fn a_closed_port_means_that_nobody_is_there() {
        let (_, address) = listen().await;
        let error = Transport::new(b"right").connect(&address).await.err().unwrap();
        assert!(error.is_nobody_there());
    }
}
