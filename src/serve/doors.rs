//! Binds the listeners, and starts the front door of each.

use std::net::{SocketAddr, TcpListener};

use anyhow::{Result, ensure};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;
use tracing::warn;
use warren_engine::{Broker, Listener, Listening, Tls};

use super::Settings;
use super::listen::{Bound, Listen};

#[derive(Clone, Copy)]
enum Protocol {
    Amqp,
    Http,
    Sqs,
    Metrics,
}

struct Door {
    protocol: Protocol,
    bound: Bound,
    address: SocketAddr,
}

impl Door {
    /// Its scheme in the start-up line, and what RabbitMQ's API calls it.
    fn names(&self) -> (&'static str, &'static str) {
        match (self.protocol, self.bound.takes_tls) {
            (Protocol::Amqp, false) => ("amqp", "amqp"),
            (Protocol::Amqp, true) => ("amqps", "amqp/ssl"),
            (Protocol::Http, false) => ("http", "http"),
            (Protocol::Http, true) => ("https", "https"),
            (Protocol::Sqs, false) => ("sqs", "sqs"),
            (Protocol::Sqs, true) => ("sqs+tls", "sqs/ssl"),
            (Protocol::Metrics, false) => ("metrics", "http/prometheus"),
            (Protocol::Metrics, true) => ("metrics+tls", "https/prometheus"),
        }
    }
}

/// Whoever has not asked for SQS should not be stopped by it, as when a second broker is started.
fn bind_default_sqs() -> Result<Vec<Bound>> {
    let listen: Listen = "9324".parse().expect("it is a port");
    Ok(listen
        .bind("SQS")
        .inspect_err(|error| warn!("SQS is not served: {error:#}"))
        .unwrap_or_default())
}

pub struct Doors {
    doors: Vec<Door>,
    for_peers: Vec<SocketAddr>,
    tls: Option<Tls>,
}

impl Doors {
    pub fn bind(settings: &Settings, tls: Option<Tls>, for_peers: &[TcpListener]) -> Result<Self> {
        let mut doors = Vec::new();
        for (protocol, sockets) in [
            (Protocol::Amqp, settings.amqp_listen.bind("AMQP")?),
            (Protocol::Http, settings.http_listen.bind("HTTP")?),
            (
                Protocol::Sqs,
                settings.sqs_listen.as_ref().map_or_else(bind_default_sqs, |it| it.bind("SQS"))?,
            ),
            (Protocol::Metrics, settings.metrics_listen.bind("metrics")?),
        ] {
            for bound in sockets {
                ensure!(
                    tls.is_some() || !bound.takes_tls,
                    "a tls:// address needs tls_cert and tls_key"
                );
                doors.push(Door { protocol, address: bound.socket.local_addr()?, bound });
            }
        }
        // Whoever has set a certificate believes that it is used.
        ensure!(
            tls.is_none() || doors.iter().any(|door| door.bound.takes_tls),
            "tls_cert is set and no listener takes TLS: write an address as tls://HOST:PORT"
        );
        let for_peers = for_peers.iter().map(TcpListener::local_addr).collect::<Result<_, _>>()?;
        Ok(Self { doors, for_peers, tls })
    }

    fn places(&self) -> impl Iterator<Item = ((&'static str, &'static str), SocketAddr)> {
        let for_peers = self.for_peers.iter().map(|address| (("cluster", "clustering"), *address));
        self.doors.iter().map(|door| (door.names(), door.address)).chain(for_peers)
    }

    pub fn urls(&self) -> Vec<String> {
        self.places().map(|((scheme, _), address)| format!("{scheme}://{address}")).collect()
    }

    pub fn listening(&self) -> Vec<Listening> {
        self.places()
            .map(|((_, protocol), address)| Listening { protocol: protocol.into(), address })
            .collect()
    }

    /// Also returns the tasks that take AMQP connections. HTTP is served until the end.
    pub fn open(
        self,
        settings: &Settings,
        broker: &Broker,
        runtime: &Handle,
    ) -> Result<(warren_amqp::Server, Vec<JoinHandle<()>>)> {
        let max_message_size = settings.max_message_size.as_u64();
        let options = warren_amqp::Options {
            max_message_size,
            heartbeat: settings.heartbeat,
            handshake_timeout: settings.handshake_timeout,
            max_connections: settings.max_connections.get(),
            max_channels: settings.max_channels.get(),
        };
        let amqp = warren_amqp::Server::new(broker.clone(), options);
        let http = warren_http::Server {
            broker: broker.clone(),
            max_message_size,
            max_connections: settings.max_connections.get(),
            tls: self.tls.clone(),
        };
        let sqs = warren_sqs::Server {
            broker: broker.clone(),
            max_message_size: max_message_size as usize,
        };
        let (_on_their_runtime, mut accepting) = (runtime.enter(), Vec::new());
        for Door { protocol, bound, .. } in self.doors {
            let listener =
                Listener::new(bound.socket, self.tls.clone().filter(|_| bound.takes_tls))?;
            match protocol {
                Protocol::Amqp => accepting.push(runtime.spawn(amqp.clone().accept(listener))),
                Protocol::Http => drop(runtime.spawn(http.clone().serve(listener))),
                Protocol::Sqs => drop(runtime.spawn(sqs.clone().serve(listener))),
                Protocol::Metrics => drop(runtime.spawn(http.clone().serve_metrics(listener))),
            }
        }
        Ok((amqp, accepting))
    }
}
