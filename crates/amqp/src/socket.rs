//! Moves bytes between one socket and its [`Connection`], and keeps its timers.

use std::future::poll_fn;
use std::net::SocketAddr;
use std::pin::{Pin, pin};
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{io, mem};

use bytes::{Buf, BytesMut};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout, timeout_at};
use tracing::{debug, warn};
use warren_engine::{Incoming, Link, Stream};

use crate::Server;
use crate::connection::Connection;
use crate::handshake::{Handshake, HandshakeError, Opened};

/// Reads grow between these sizes while the client fills them.
const LEAST_READ: usize = 2 << 10;
const MOST_READ: usize = 256 << 10;

/// A connection that has been quiet this long gives back its buffers.
const QUIET: Duration = Duration::from_secs(2);

/// How long a client has to answer the broker's `connection.close`.
const CLOSE_TIMEOUT: Duration = Duration::from_secs(5);

/// How long a closed socket is still read. Unread input would reset it, and lose the last words.
pub(crate) const LINGER: Duration = Duration::from_secs(1);

/// Finds dead peers among the clients that have turned heartbeats off.
const KEEPALIVE: TcpKeepalive = TcpKeepalive::new().with_time(Duration::from_secs(120));

pub(crate) async fn serve(incoming: Incoming, server: &Server) {
    let (options, mut input) = (&server.options, BytesMut::new());
    let deadline = Instant::now() + options.handshake_timeout;
    let peer = SocketAddr::new(incoming.peer.ip().to_canonical(), incoming.peer.port());
    let open = async {
        SockRef::from(&incoming.socket).set_tcp_keepalive(&KEEPALIVE)?;
        io::Result::Ok((incoming.socket.local_addr()?, incoming.open().await?))
    };
    // Boxed, or their sizes would stay with the task for as long as the connection lasts.
    let (local, (mut stream, subject)) = match timeout_at(deadline, Box::pin(open)).await {
        Ok(Ok(opened)) => opened,
        Ok(Err(error)) if error.kind() == io::ErrorKind::InvalidData => {
            return warn!("TLS refused: {error}");
        }
        _ => return debug!("the connection was lost at once"),
    };
    let handshake = Box::pin(
        Handshake { stream: &mut stream, peer, local, subject, input: &mut input, server }.run(),
    );
    let hangs_up = match timeout_at(deadline, handshake).await {
        Ok(Ok(Opened { client, heartbeat, link, place: _place })) => {
            debug!(user = ?client.account.name, "connection opened");
            let socket = Socket {
                connection: Connection::new(client),
                link,
                input,
                timers: Timers::new(heartbeat),
            };
            let ended = match &mut stream {
                Stream::Left(plain) => socket.run(plain.split()).await,
                Stream::Right(encrypted) => Box::pin(socket.run(tokio::io::split(encrypted))).await,
            };
            match ended {
                Ok(hangs_up) => hangs_up,
                Err(error) if error.kind() == io::ErrorKind::TimedOut => {
                    return warn!("connection dropped: {error}");
                }
                Err(error) => return debug!("connection lost: {error}"),
            }
        }
        // Port probes do this all day.
        Ok(Err(error @ (HandshakeError::Left | HandshakeError::Io(_)))) => {
            return debug!("no handshake: {error}");
        }
        Ok(Err(error)) => {
            warn!("connection refused: {error}");
            HangsUp::Broker
        }
        Err(_) => {
            return warn!(
                "connection dropped: no handshake within {:?}",
                options.handshake_timeout
            );
        }
    };
    debug!("connection closed");
    let linger = async {
        if hangs_up == HangsUp::Client {
            stream.flush().await?
        } else {
            stream.shutdown().await?
        }
        tokio::io::copy(&mut stream, &mut tokio::io::sink()).await
    };
    timeout(LINGER, Box::pin(linger)).await.ok();
}

/// TLS may take bytes that the socket has no room for yet, which then have to be flushed.
fn poll_send(
    mut writer: Pin<&mut impl AsyncWrite>,
    bytes: &[u8],
    has_unsent: &mut bool,
    cx: &mut Context,
) -> Poll<io::Result<usize>> {
    let written = if bytes.is_empty() { 0 } else { ready!(writer.as_mut().poll_write(cx, bytes))? };
    *has_unsent = writer.poll_flush(cx)?.is_pending();
    if written == 0 && *has_unsent { Poll::Pending } else { Poll::Ready(Ok(written)) }
}

/// Who closes the socket first. A client that asked to close does: some take an end of input, even
/// one right after `close-ok`, for a lost connection.
#[derive(PartialEq)]
enum HangsUp {
    Client,
    Broker,
}

struct Socket {
    connection: Connection,
    link: Link,
    input: BytesMut,
    timers: Timers,
}

impl Socket {
    async fn run(
        mut self,
        (mut reader, mut writer): (impl AsyncRead + Unpin, impl AsyncWrite + Unpin),
    ) -> io::Result<HangsUp> {
        let mut has_unsent = false;
        let mut alarm = pin!(sleep_until(Instant::now()));
        let mut read_size = LEAST_READ;
        loop {
            while let Some(event) = self.link.try_next() {
                self.connection.take_event(event);
            }
            self.input.advance(self.connection.take_input(&self.input));
            self.link.send(self.connection.take_commands());
            if self.connection.is_finished() {
                return Ok(if self.connection.is_leaving() {
                    HangsUp::Client
                } else {
                    HangsUp::Broker
                });
            }

            let is_paused = !self.link.has_credit() || self.connection.is_stalled();
            // A blocked client may give up and leave, and its leases must not wait for the alarm.
            let watches_for_end = self.link.is_blocked()
                && self.connection.is_stalled()
                && self.input.len() < MOST_READ;
            let wants_input = (!is_paused || watches_for_end) && !self.connection.is_backed_up();
            if wants_input {
                self.input.reserve(read_size);
            }
            let room = self.input.capacity() - self.input.len();
            let due = self.timers.next_due(self.connection.is_closing());
            if let Some(due) = due.filter(|due| *due != alarm.deadline()) {
                alarm.as_mut().reset(due);
            }
            let output = self.connection.output();
            let wants_output = !output.is_empty() || has_unsent;
            tokio::select! {
                biased;
                () = &mut alarm, if due.is_some() => {
                    // A client that is not being listened to cannot be blamed for silence.
                    self.timers.heard |= is_paused;
                    if self.on_alarm()? {
                        read_size = LEAST_READ;
                    }
                }
                written = poll_fn(|cx| poll_send(Pin::new(&mut writer), output, &mut has_unsent, cx)), if wants_output => {
                    self.connection.wrote(written?);
                    self.timers.wrote(!wants_input);
                }
                read = reader.read_buf(&mut self.input), if wants_input => {
                    // Few clients end TLS in due form, and AMQP's own close says as much.
                    let read = read.or_else(|error| if error.kind() == io::ErrorKind::UnexpectedEof { Ok(0) } else { Err(error) })?;
                    if read == 0 {
                        let is_expected = self.connection.is_closing();
                        return is_expected.then_some(HangsUp::Client).ok_or(io::ErrorKind::UnexpectedEof.into());
                    }
                    self.timers.read();
                    if read == room {
                        read_size = (read_size * 4).min(MOST_READ);
                        // There is more. Let the dispatcher and the other connections have a turn.
                        self.input.advance(self.connection.take_input(&self.input));
                        self.link.send(self.connection.take_commands());
                        tokio::task::yield_now().await;
                    }
                }
                event = self.link.next(), if self.connection.expects_events() => match event {
                    Some(event) => self.connection.take_event(event),
                    None => self.connection.lose_broker(),
                },
            }
        }
    }

    /// Returns whether the buffers were given back.
    fn on_alarm(&mut self) -> io::Result<bool> {
        let (now, timers) = (Instant::now(), &mut self.timers);
        if timers.close_by.is_some_and(|due| due <= now) {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                "the client did not answer connection.close",
            ));
        }
        if let Some(beat) = timers.beat.as_mut().filter(|beat| beat.due <= now) {
            beat.due = now + beat.every;
            beat.silent = if mem::take(&mut timers.heard) { 0 } else { beat.silent + 1 };
            if beat.silent >= Beat::SILENT_LIMIT {
                return Err(io::Error::new(
                    io::ErrorKind::TimedOut,
                    format!("no heartbeat for {:?}", beat.every * beat.silent),
                ));
            }
            self.connection.send_heartbeat();
        }
        if timers.trim_at.take_if(|due| *due <= now).is_none() {
            return Ok(false);
        }
        if mem::take(&mut timers.was_busy) {
            timers.trim_at = Some(now + QUIET);
            return Ok(false);
        }
        self.input = BytesMut::from(&self.input[..]);
        self.connection.trim();
        Ok(true)
    }
}

/// Traffic only sets flags here, so that it never has to read the clock.
struct Timers {
    beat: Option<Beat>,
    heard: bool,
    trim_at: Option<Instant>,
    was_busy: bool,
    close_by: Option<Instant>,
}

/// Ticks twice in each heartbeat interval.
struct Beat {
    every: Duration,
    due: Instant,
    silent: u32,
}

impl Beat {
    /// Between two and two and a half intervals.
    const SILENT_LIMIT: u32 = 4;
}

impl Timers {
    fn new(heartbeat: u16) -> Self {
        let every = Duration::from_secs(heartbeat.into()) / 2;
        let beat = (heartbeat > 0).then(|| Beat { every, due: Instant::now() + every, silent: 0 });
        Self { beat, heard: true, trim_at: None, was_busy: false, close_by: None }
    }

    fn read(&mut self) {
        self.heard = true;
        self.note_traffic();
    }

    /// While the socket is not read, a client that takes its output shows that it is alive.
    fn wrote(&mut self, counts_as_heard: bool) {
        self.heard |= counts_as_heard;
        self.note_traffic();
    }

    fn note_traffic(&mut self) {
        self.was_busy = self.trim_at.is_some();
        self.trim_at.get_or_insert_with(|| Instant::now() + QUIET);
    }

    fn next_due(&mut self, is_closing: bool) -> Option<Instant> {
        if is_closing {
            self.close_by.get_or_insert_with(|| Instant::now() + CLOSE_TIMEOUT);
        }
        [self.beat.as_ref().map(|beat| beat.due), self.trim_at, self.close_by]
            .into_iter()
            .flatten()
            .min()
    }
}
