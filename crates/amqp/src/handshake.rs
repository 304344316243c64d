//! From the protocol header to `connection.open-ok`.

use std::io;
use std::net::SocketAddr;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::sync::OwnedSemaphorePermit;
use warren_core::{Call, Command, Event, Login};
use warren_engine::{Credentials, Link, LoginError, Stream, Unavailable, unix_time};
use warren_wire::{
    Frame, FrameKind, LongString, Method, MethodId, PROTOCOL_HEADER, Refusal, ReplyCode, Table,
    TableBuf, Value, put_method,
};

use crate::Server;
use crate::connection::{Client, Fault};

const FRAME_MAX: u32 = 128 << 10;
/// The specification's minimum. RabbitMQ has raised its own, which locks out older clients.
const FRAME_MIN: u32 = 4 << 10;
/// All that a stranger can make the broker hold.
const FRAME_MAX_BEFORE_TUNING: usize = 32 << 10;

/// AMQP 0-9's header, which clients that speak 0-9-1 have been known to send.
const OLDER_HEADER: [u8; 8] = *b"AMQP\x01\x01\x00\x09";

const CAPABILITIES: [&str; 9] = [
    "authentication_failure_close",
    "basic.nack",
    "connection.blocked",
    "consumer_cancel_notify",
    "consumer_priorities",
    "direct_reply_to",
    "exchange_exchange_bindings",
    "per_consumer_qos",
    "publisher_confirms",
];

#[derive(Debug, thiserror::Error)]
pub(crate) enum HandshakeError {
    #[error("{0}")]
    Io(#[from] io::Error),
    #[error("the client left")]
    Left,
    #[error("the client does not speak AMQP 0-9-1")]
    OtherProtocol,
    #[error("login refused for user {user:?}: {cause}")]
    Login { user: String, cause: LoginError },
    #[error("{:?}", .0.refusal.to_string())]
    Refused(#[from] Fault),
}

pub(crate) struct Opened {
    pub client: Client,
    pub heartbeat: u16,
    pub link: Link,
    pub place: OwnedSemaphorePermit,
}

pub(crate) struct Handshake<'a> {
    pub stream: &'a mut Stream,
    pub peer: SocketAddr,
    pub local: SocketAddr,
    /// The names in the client's certificate.
    pub subject: Vec<String>,
    /// What is left here afterwards is the start of the connection proper.
    pub input: &'a mut BytesMut,
    pub server: &'a Server,
}

impl Handshake<'_> {
    /// A client that is refused has been told why, if it can be.
    pub async fn run(mut self) -> Result<Opened, HandshakeError> {
        let result = self.open().await;
        if let Err(HandshakeError::Refused(fault)) = &result {
            self.refuse(fault).await?;
        }
        result
    }

    async fn open(&mut self) -> Result<Opened, HandshakeError> {
        self.start().await?;
        let (mut client, mechanism, properties) = self.log_in().await?;
        let heartbeat = self.tune(&mut client).await?;

        let payload = self.next_method().await?;
        let Method::ConnectionOpen { vhost } = decode(&payload)? else {
            return Err(unexpected(&payload, "opening"));
        };
        let (Server { broker, options, places, .. }, peer, local) =
            (self.server, self.peer, self.local);
        let place = places.clone().try_acquire_owned().map_err(|_| {
            let reason = format!(
                "connection refused: node connection limit ({}) is reached",
                options.max_connections
            );
            Fault::of(MethodId::ConnectionOpen, ReplyCode::NotAllowed.because(reason))
        })?;
        let shown = warren_core::Client {
            name: format!("{peer} -> {local}"),
            peer,
            local,
            node: broker.node().into(),
            connected_at: unix_time(),
            properties,
            mechanism: mechanism.into(),
            is_encrypted: matches!(self.stream, Stream::Right(_)),
            frame_max: client.frame_max as u32,
            channel_max: client.channel_max,
            heartbeat,
        };
        let login = Login {
            actor: client.account.actor(),
            vhost: vhost.into(),
            client: Some(shown.into()),
        };
        let mut link = broker.link();
        link.send(vec![Command::Call(0, Call::Connect(login).into())]);
        match link.next().await {
            Some(Event::Reply(Ok(_))) => self.send(&Method::ConnectionOpenOk).await?,
            Some(Event::Closed(refusal)) => return Err(Fault::from(refusal).into()),
            Some(Event::Reply(Err(refusal))) => {
                return Err(Fault::of(MethodId::ConnectionOpen, refusal).into());
            }
            _ => return Err(unavailable(Unavailable::Stopping)),
        }
        Ok(Opened { client, heartbeat, link, place })
    }

    async fn start(&mut self) -> Result<(), HandshakeError> {
        while self.input.len() < PROTOCOL_HEADER.len() {
            self.fill().await?;
        }
        let header = self.input.split_to(PROTOCOL_HEADER.len());
        if header != PROTOCOL_HEADER[..] && header != OLDER_HEADER[..] {
            self.write(&PROTOCOL_HEADER).await?;
            return Err(HandshakeError::OtherProtocol);
        }
        let capabilities: TableBuf =
            CAPABILITIES.into_iter().map(|name| (name, Value::Bool(true))).collect();
        let cluster_name = self.server.broker.cluster_name();
        let mechanisms =
            if self.subject.is_empty() { "PLAIN AMQPLAIN" } else { "PLAIN AMQPLAIN EXTERNAL" };
        let properties = TableBuf::from_iter([
            ("capabilities", Value::Table(capabilities.as_table())),
            ("cluster_name", Value::text(&cluster_name)),
            ("copyright", Value::text("Copyright (c) The Warren contributors")),
            ("information", Value::text("Licensed under MIT OR Apache-2.0")),
            ("platform", Value::text("Rust")),
            ("product", Value::text("Warren")),
            ("version", Value::text(env!("CARGO_PKG_VERSION"))),
        ]);
        let start = Method::ConnectionStart {
            version_major: 0,
            version_minor: 9,
            server_properties: properties.as_table(),
            mechanisms: LongString(mechanisms.as_bytes()),
            locales: LongString(b"en_US"),
        };
        Ok(self.send(&start).await?)
    }

    /// Also returns the mechanism that it chose, and its properties.
    async fn log_in(&mut self) -> Result<(Client, String, TableBuf), HandshakeError> {
        let payload = self.next_method().await?;
        let Method::ConnectionStartOk { client_properties, mechanism, response, .. } =
            decode(&payload)?
        else {
            return Err(unexpected(&payload, "starting"));
        };
        let capabilities = client_properties
            .get("capabilities")
            .and_then(|value| value.as_table())
            .unwrap_or_default();
        let can = |capability: &str| capabilities.get(capability) == Some(Value::Bool(true));
        let (Server { broker, options, .. }, from) = (self.server, self.peer.ip());
        let (user, login) = match self.subject.first().filter(|_| mechanism == "EXTERNAL") {
            Some(subject) => (subject.clone(), broker.log_in_as_subject(&self.subject, from).await),
            None => {
                let credentials = credentials(mechanism, response.0)
                    .map_err(|refusal| Fault::of(MethodId::ConnectionStartOk, refusal))?;
                (credentials.name.clone(), broker.log_in(&credentials, from).await)
            }
        };
        let account = match login {
            Ok(account) => account,
            // Clients try again after this, which they do not after a refused login.
            Err(LoginError::Unavailable(cause)) => return Err(unavailable(cause)),
            Err(cause) => {
                if can("authentication_failure_close") {
                    let reason = format!(
                        "Login was refused using authentication mechanism {mechanism}. For details see the broker logfile."
                    );
                    self.refuse(&ReplyCode::AccessRefused.because(reason).into()).await?;
                }
                return Err(HandshakeError::Login { user, cause });
            }
        };
        let client = Client {
            account,
            frame_max: FRAME_MAX as usize,
            channel_max: options.max_channels,
            max_message_size: options.max_message_size,
            hears_cancel: can("consumer_cancel_notify"),
            hears_blocked: can("connection.blocked"),
            qos_reaches_running_consumers: client_properties.get("product")
                == Some(Value::text("py-amqp")),
        };
        Ok((client, mechanism.into(), client_properties.to_buf()))
    }

    /// Returns the heartbeat interval that the client chose.
    async fn tune(&mut self, client: &mut Client) -> Result<u16, HandshakeError> {
        let heartbeat = self.server.options.heartbeat;
        self.send(&Method::ConnectionTune {
            channel_max: client.channel_max,
            frame_max: FRAME_MAX,
            heartbeat,
        })
        .await?;
        let payload = self.next_method().await?;
        let Method::ConnectionTuneOk { channel_max, frame_max, heartbeat } = decode(&payload)?
        else {
            return Err(unexpected(&payload, "tuning"));
        };
        client.frame_max = negotiate("frame_max", frame_max, FRAME_MIN, FRAME_MAX)? as usize;
        client.channel_max =
            negotiate("channel_max", channel_max.into(), 1, client.channel_max.into())? as u16;
        Ok(heartbeat)
    }

    async fn fill(&mut self) -> Result<(), HandshakeError> {
        self.input.reserve(1024);
        if self.stream.read_buf(self.input).await? == 0 {
            Err(HandshakeError::Left)
        } else {
            Ok(())
        }
    }

    /// The payload of the next method frame.
    async fn next_method(&mut self) -> Result<Bytes, HandshakeError> {
        loop {
            let Some(frame) =
                Frame::parse(self.input, FRAME_MAX_BEFORE_TUNING).map_err(Fault::from)?
            else {
                self.fill().await?;
                continue;
            };
            let (place, payload) =
                ((frame.kind, frame.channel), Bytes::copy_from_slice(frame.payload));
            self.input.advance(frame.encoded_len());
            match place {
                (FrameKind::Heartbeat, 0) => {}
                (FrameKind::Method, 0)
                    if matches!(Method::decode(&payload), Ok(Method::ConnectionClose { .. })) =>
                {
                    self.send(&Method::ConnectionCloseOk).await?;
                    return Err(HandshakeError::Left);
                }
                (FrameKind::Method, 0) => return Ok(payload),
                _ => {
                    return Err(Fault::from(
                        ReplyCode::UnexpectedFrame.because("the connection is not open yet"),
                    )
                    .into());
                }
            }
        }
    }

    async fn send(&mut self, method: &Method<'_>) -> io::Result<()> {
        let mut bytes = Vec::new();
        put_method(&mut bytes, 0, method);
        self.write(&bytes).await
    }

    async fn write(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.stream.write_all(bytes).await?;
        self.stream.flush().await
    }

    /// Waits a moment for `close-ok`: some clients report a socket that closes first as the error.
    async fn refuse(&mut self, fault: &Fault) -> io::Result<()> {
        let mut bytes = Vec::new();
        fault.put_close(&mut bytes, 0);
        self.write(&bytes).await?;
        tokio::time::timeout(crate::socket::LINGER, self.fill()).await.ok();
        Ok(())
    }
}

fn decode(payload: &[u8]) -> Result<Method<'_>, Fault> {
    Ok(Method::decode(payload)?)
}

fn unavailable(cause: Unavailable) -> HandshakeError {
    Fault::from(ReplyCode::ConnectionForced.because(cause)).into()
}

fn unexpected(payload: &[u8], state: &str) -> HandshakeError {
    let refusal =
        ReplyCode::ChannelError.because(format!("unexpected method in connection state {state}"));
    Fault { refusal, method: Method::decode(payload).ok().map(|method| method.id()) }.into()
}

/// A client that sets no limit of its own gets the broker's.
fn negotiate(name: &str, asked: u32, least: u32, most: u32) -> Result<u32, Fault> {
    let problem = match asked {
        0 => return Ok(most),
        _ if asked < least => format!("lower than the minimum allowed value ({least})"),
        _ if asked > most => format!("higher than the maximum allowed value ({most})"),
        _ => return Ok(asked),
    };
    let refusal =
        ReplyCode::NotAllowed.because(format!("negotiated {name} = {asked} is {problem}"));
    Err(Fault::of(MethodId::ConnectionTune, refusal))
}

fn credentials(mechanism: &str, response: &[u8]) -> Result<Credentials, Refusal> {
    let pair = match mechanism {
        // The first of the three parts is whom to act as, which RabbitMQ ignores too.
        "PLAIN" => match response.splitn(3, |&byte| byte == 0).collect::<Vec<_>>()[..] {
            [_, name, password] => Some((name, password)),
            _ => None,
        },
        "AMQPLAIN" => Table::decode(response).ok().and_then(|table| {
            Some((
                table.get("LOGIN")?.widened().as_bytes()?,
                table.get("PASSWORD")?.widened().as_bytes()?,
            ))
        }),
        _ => {
            return Err(ReplyCode::CommandInvalid
                .because(format!("unknown authentication mechanism '{mechanism}'")));
        }
    };
    let (name, password) = pair
        .ok_or_else(|| ReplyCode::SyntaxError.because(format!("malformed {mechanism} response")))?;
    Ok(Credentials { name: String::from_utf8_lossy(name).into(), password: password.into() })
}
