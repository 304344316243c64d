//! Warren's AMQP 0-9-1 front door: a task for each connection, which turns frames into the
//! dispatcher's commands and its events into frames.

mod connection;
mod handshake;
mod socket;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Semaphore, watch};
use tracing::{Instrument, info_span};
use warren_engine::{Broker, Listener};

#[derive(Debug, Clone)]
pub struct Options {
    pub max_message_size: u64,
    /// The interval that clients are offered, in seconds.
    pub heartbeat: u16,
    pub handshake_timeout: Duration,
    pub max_connections: usize,
    pub max_channels: u16,
}

/// Serves any number of listeners.
#[derive(Clone)]
pub struct Server {
    broker: Broker,
    options: Arc<Options>,
    /// Each connection holds a receiver, so that they can be waited for.
    open: watch::Sender<()>,
    /// Only a client that has logged in takes one, so strangers cannot use them up.
    places: Arc<Semaphore>,
}

impl Server {
    pub fn new(broker: Broker, options: Options) -> Self {
        let places = Semaphore::new(options.max_connections.min(Semaphore::MAX_PERMITS)).into();
        Self { broker, options: options.into(), open: watch::Sender::new(()), places }
    }

    /// Never returns. Connections outlive it, and end when the broker stops.
    pub async fn accept(self, mut listener: Listener) {
        loop {
            let incoming = listener.next().await;
            let (server, open, span) =
                (self.clone(), self.open.subscribe(), info_span!("amqp", peer = %incoming.peer));
            let serve = async move {
                socket::serve(incoming, &server).await;
                drop(open);
            };
            tokio::spawn(serve.instrument(span));
        }
    }

    pub async fn all_closed(&self) {
        self.open.closed().await;
    }
}
