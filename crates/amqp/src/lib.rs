//! Warren's AMQP 0-9-1 front door: a task for each connection, which turns frames into the
//! dispatcher's commands and its events into frames.

mod connection;
mod handshake;
mod socket;

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tracing::{Instrument, info_span};
use warren_engine::{Broker, Listener};

#[derive(Debug, Clone)]
pub struct Options {
    pub max_message_size: u64,
    /// The interval that clients are offered, in seconds.
    pub heartbeat: u16,
    pub handshake_timeout: Duration,
    pub cluster_name: String,
}

/// Serves any number of listeners.
#[derive(Clone)]
pub struct Server {
    broker: Broker,
    options: Arc<Options>,
    /// Each connection holds a receiver, so that they can be waited for.
    open: watch::Sender<()>,
}

impl Server {
    pub fn new(broker: Broker, options: Options) -> Self {
        Self { broker, options: options.into(), open: watch::Sender::new(()) }
    }

    /// Never returns. Connections outlive it, and end when the broker stops.
    pub async fn accept(self, mut listener: Listener) {
        loop {
            let (stream, peer) = listener.next().await;
            let (broker, options, open) =
                (self.broker.clone(), self.options.clone(), self.open.subscribe());
            let serve = async move {
                socket::serve(stream, peer, &broker, &options).await;
                drop(open);
            };
            tokio::spawn(serve.instrument(info_span!("amqp", %peer)));
        }
    }

    pub async fn all_closed(&self) {
        self.open.closed().await;
    }
}
