//! A logged-in connection with one channel.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::Duration;

use tokio::io::AsyncWrite;
use tokio::net::TcpStream;
use tokio::time::timeout;
use warren_wire::{
    LongString, Method, PROTOCOL_HEADER, ReplyCode, TableBuf, Value, put_content, put_method,
};

use crate::inbox::FRAME_MAX;
use crate::transport::Transport;
use crate::{AmqpUrl, Error, Event, Message};

const CHANNEL: u16 = 1;
const CONNECTION_CLASS: u16 = 10;
/// The least `frame_max` that the protocol allows.
const FRAME_MIN: usize = 4096;
/// Enough output to make the cost of a system call small, and little enough to stay in cache.
const BATCH_BYTES: usize = 64 * 1024;
const REPLY_TIMEOUT: Duration = Duration::from_secs(30);

pub struct Connection {
    transport: Transport,
    frame_max: usize,
    blocked: Option<String>,
}

impl Connection {
    /// Connects, logs in and opens the channel.
    pub async fn open(url: &AmqpUrl) -> Result<Self, Error> {
        assert!(url.tls.is_some() || !url.wants_tls(), "an amqps:// URL is given its TLS first");
        let connect = async {
            let socket = TcpStream::connect((url.host.as_str(), url.port)).await?;
            socket.set_nodelay(true)?;
            let transport = match &url.tls {
                Some(tls) => Transport::new(tls.connect(&url.host, socket).await?),
                None => Transport::new(socket),
            };
            let mut connection = Self { transport, frame_max: FRAME_MAX, blocked: None };
            connection.handshake(url).await?;
            connection.open_channel().await?;
            Ok(connection)
        };
        within(url.connect_timeout, connect)
            .await
            .map_err(|cause| Error::Connect { address: url.address(), cause: Box::new(cause) })
    }

    /// Opens the channel again after [`Error::ChannelClosed`].
    pub async fn open_channel(&mut self) -> Result<(), Error> {
        self.call(&Method::ChannelOpen).await
    }

    /// Sends a method and waits for its `-ok`. Any other event meanwhile is an error.
    pub async fn call(&mut self, method: &Method<'_>) -> Result<(), Error> {
        self.send(method);
        let (class, number) = method.id().numbers();
        let is_ok = |reply: Method| (reply.id().numbers() == (class, number + 1)).then_some(());
        within(REPLY_TIMEOUT, self.reply(is_ok)).await
    }

    /// Queues a method for the next [`Self::transfer`].
    #[inline(always)]
    pub fn send(&mut self, method: &Method) {
        let channel = if method.id().numbers().0 == CONNECTION_CLASS { 0 } else { CHANNEL };
        put_method(&mut self.transport.output, channel, method);
    }

    /// Queues a message for the next [`Self::transfer`].
    #[inline]
    pub fn publish(&mut self, message: &Message, mandatory: bool) {
        let &Message { exchange, routing_key, properties, body } = message;
        self.send(&Method::BasicPublish { exchange, routing_key, mandatory, immediate: false });
        put_content(&mut self.transport.output, CHANNEL, properties, body, self.frame_max);
    }

    /// Whether less than a full batch waits to be written. Heeding it keeps memory bounded.
    #[inline]
    pub fn has_room(&self) -> bool {
        self.transport.output.len() < BATCH_BYTES
    }

    /// The broker's reason, for as long as it has stopped reading what we publish.
    pub fn blocked(&self) -> Option<&str> {
        self.blocked.as_deref()
    }

    /// Waits until some bytes have been written or read. Take every event before the next call.
    ///
    /// Heartbeats go out only from here, so await it when idle too. It is cancel safe.
    pub async fn transfer(&mut self) -> Result<(), Error> {
        poll_fn(|cx| self.transport.poll_transfer(cx)).await
    }

    /// The next event among those that have arrived. A close by the broker is an error.
    #[inline]
    pub fn next_event(&mut self) -> Result<Option<Event<'_>>, Error> {
        let event = self.transport.inbox.next_event()?;
        let Some(Event::Method(method)) = &event else { return Ok(event) };
        let output = &mut self.transport.output;
        match *method {
            Method::ConnectionBlocked { reason } => self.blocked = Some(reason.to_owned()),
            Method::ConnectionUnblocked => self.blocked = None,
            Method::ChannelClose { code, text, .. } => {
                put_method(output, CHANNEL, &Method::ChannelCloseOk);
                return Err(Error::ChannelClosed { code, text: one_line(text) });
            }
            Method::ConnectionClose { code, text, .. } => {
                // A courtesy, not worth waiting for, nor worth cutting into a half-written frame.
                if output.is_empty() {
                    put_method(output, 0, &Method::ConnectionCloseOk);
                    let cx = &mut Context::from_waker(Waker::noop());
                    let _ = Pin::new(&mut self.transport.socket).poll_write(cx, output);
                }
                return Err(Error::ConnectionClosed { code, text: one_line(text) });
            }
            _ => {}
        }
        Ok(event)
    }

    /// Writes what is queued and says goodbye, dropping any events that still arrive.
    pub async fn close(mut self) -> Result<(), Error> {
        self.send(&Method::ConnectionClose { code: 200, text: b"Goodbye", class: 0, method: 0 });
        let closed = async {
            loop {
                match self.next_event()? {
                    Some(Event::Method(Method::ConnectionCloseOk)) => return Ok(()),
                    Some(_) => {}
                    None => self.transfer().await?,
                }
            }
        };
        within(REPLY_TIMEOUT, closed).await
    }

    async fn handshake(&mut self, url: &AmqpUrl) -> Result<(), Error> {
        self.transport.output.extend_from_slice(&PROTOCOL_HEADER);
        let start = self.reply(|reply| match reply {
            Method::ConnectionStart { mechanisms, .. } => Some(one_line(mechanisms.0)),
            _ => None,
        });
        let mechanisms = start.await.map_err(|error| match error {
            Error::BadFrame(_) | Error::HungUp => Error::NotAmqp,
            other => other,
        })?;

        let (frame_max, suggested_heartbeat) = self.log_in(url, &mechanisms).await?;
        if frame_max != 0 {
            self.frame_max = (frame_max as usize).clamp(FRAME_MIN, FRAME_MAX);
        }
        let heartbeat = url.heartbeat.unwrap_or(suggested_heartbeat);
        let frame_max = self.frame_max as u32;
        self.send(&Method::ConnectionTuneOk { channel_max: CHANNEL, frame_max, heartbeat });
        self.transport.start_heartbeat(Duration::from_secs(heartbeat.into()));
        self.call(&Method::ConnectionOpen { vhost: &url.vhost }).await
    }

    /// Returns the `frame_max` and heartbeat that the broker proposes.
    async fn log_in(&mut self, url: &AmqpUrl, mechanisms: &str) -> Result<(u32, u16), Error> {
        let (mechanism, response, login) = match url.login() {
            Some((user, password)) => {
                ("PLAIN", format!("\0{user}\0{password}"), format!("as {user:?}"))
            }
            None => ("EXTERNAL", String::new(), "by certificate".to_owned()),
        };
        if !mechanisms.split(' ').any(|offered| offered == mechanism) {
            let text = format!("the broker offers {mechanisms}, and not {mechanism}");
            return Err(Error::LoginRefused { login, text });
        }
        self.send(&Method::ConnectionStartOk {
            client_properties: client_properties().as_table(),
            mechanism,
            response: LongString(response.as_bytes()),
            locale: "en_US",
        });
        let tuning = self.reply(|reply| match reply {
            Method::ConnectionTune { frame_max, heartbeat, .. } => Some((frame_max, heartbeat)),
            _ => None,
        });
        tuning.await.map_err(|error| match error {
            Error::ConnectionClosed { code, text } if code == ReplyCode::AccessRefused as u16 => {
                Error::LoginRefused { login, text }
            }
            other => other,
        })
    }

    /// Waits for the next method, which must be one that `accept` takes.
    async fn reply<T>(&mut self, accept: impl Fn(Method) -> Option<T>) -> Result<T, Error> {
        loop {
            match self.next_event()? {
                None => self.transfer().await?,
                Some(Event::Method(
                    Method::ConnectionBlocked { .. } | Method::ConnectionUnblocked,
                )) => {}
                Some(Event::Method(method)) => {
                    return accept(method).ok_or(Error::UnexpectedMethod(method.id()));
                }
                Some(_) => return Err(Error::Protocol("a message came in place of a reply")),
            }
        }
    }
}

fn client_properties() -> TableBuf {
    let capabilities = [
        "authentication_failure_close",
        "basic.nack",
        "connection.blocked",
        "consumer_cancel_notify",
        "publisher_confirms",
    ];
    let capabilities = TableBuf::from_iter(capabilities.map(|name| (name, Value::Bool(true))));
    TableBuf::from_iter([
        ("product", Value::text("warren")),
        ("version", Value::text(env!("CARGO_PKG_VERSION"))),
        ("capabilities", Value::Table(capabilities.as_table())),
    ])
}

async fn within<T>(
    limit: Duration,
    work: impl Future<Output = Result<T, Error>>,
) -> Result<T, Error> {
    timeout(limit, work).await.unwrap_or(Err(Error::Timeout(limit)))
}

fn one_line(text: &[u8]) -> String {
    String::from_utf8_lossy(text).replace(char::is_control, " ")
}
