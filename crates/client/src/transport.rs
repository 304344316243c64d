//! Moves bytes both ways over a socket, and keeps the heartbeat.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Interval, MissedTickBehavior, interval_at};
use warren_wire::put_heartbeat;

use crate::Error;
use crate::inbox::Inbox;

/// We beat twice in each heartbeat period, and give up on a broker after two silent periods.
const SILENT_BEATS_ALLOWED: u32 = 4;

/// Plain or encrypted. It is boxed, which costs one indirect call for each system call.
pub(crate) trait Socket: AsyncRead + AsyncWrite + Unpin + Send + Sync {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + Sync> Socket for S {}

pub(crate) struct Transport {
    pub socket: Box<dyn Socket>,
    pub inbox: Inbox,
    /// Whole frames only. It is emptied once all of it is written.
    pub output: Vec<u8>,
    written: usize,
    beat: Option<Interval>,
    silent_beats: u32,
}

impl Transport {
    pub fn new(socket: impl Socket + 'static) -> Self {
        let (socket, inbox, output) = (Box::new(socket), Inbox::new(), Vec::new());
        Self { socket, inbox, output, written: 0, beat: None, silent_beats: 0 }
    }

    /// A period of zero means no heartbeats.
    pub fn start_heartbeat(&mut self, period: Duration) {
        self.beat = (!period.is_zero()).then(|| {
            let mut beat = interval_at(Instant::now() + period / 2, period / 2);
            // A pause of our own must not count as the broker's silence.
            beat.set_missed_tick_behavior(MissedTickBehavior::Delay);
            beat
        });
    }

    /// Tries every direction each time, so that a flood in one cannot starve another.
    pub fn poll_transfer(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        let wrote = self.poll_write(cx);
        let read = self.poll_read(cx);
        let beat = self.poll_beat(cx);
        // Input comes first: if a write failed, it may hold the broker's reason for closing.
        [read, wrote, beat].into_iter().find(Poll::is_ready).unwrap_or(Poll::Pending)
    }

    fn poll_write(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        if self.output.is_empty() {
            // TLS keeps what a full socket did not take.
            ready!(Pin::new(&mut self.socket).poll_flush(cx))?;
            return Poll::Pending;
        }
        let unwritten = &self.output[self.written..];
        self.written += ready!(Pin::new(&mut self.socket).poll_write(cx, unwritten))?;
        if self.written == self.output.len() {
            self.output.clear();
            self.written = 0;
        }
        Poll::Ready(Ok(()))
    }

    fn poll_read(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        let mut space = ReadBuf::new(self.inbox.space());
        assert!(space.remaining() > 0, "events are taken between transfers");
        ready!(Pin::new(&mut self.socket).poll_read(cx, &mut space))?;
        let len = space.filled().len();
        self.inbox.filled(len);
        self.silent_beats = 0;
        Poll::Ready(if len == 0 { Err(Error::HungUp) } else { Ok(()) })
    }

    fn poll_beat(&mut self, cx: &mut Context) -> Poll<Result<(), Error>> {
        let Some(beat) = &mut self.beat else { return Poll::Pending };
        ready!(beat.poll_tick(cx));
        self.silent_beats += 1;
        if self.silent_beats > SILENT_BEATS_ALLOWED {
            return Poll::Ready(Err(Error::Silent(beat.period() * SILENT_BEATS_ALLOWED)));
        }
        if self.output.is_empty() {
            put_heartbeat(&mut self.output);
        }
        Poll::Ready(Ok(()))
    }
}

#[cfg(test)]
mod tests {
    use std::future::poll_fn;

    use tokio::io::{AsyncReadExt, BufWriter, duplex};

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn idle_client_beats_and_then_gives_up_on_a_silent_broker() {
        let (socket, mut broker) = duplex(1024);
        let mut transport = Transport::new(socket);
        transport.start_heartbeat(Duration::from_secs(10));

        let error = loop {
            if let Err(error) = poll_fn(|cx| transport.poll_transfer(cx)).await {
                break error;
            }
        };
        drop(transport);

        assert!(matches!(error, Error::Silent(time) if time == Duration::from_secs(20)));
        let mut received = Vec::new();
        broker.read_to_end(&mut received).await.unwrap();
        assert_eq!(received, [8, 0, 0, 0, 0, 0, 0, 0xCE].repeat(4));
    }

    #[tokio::test(start_paused = true)]
    async fn output_gets_through_a_socket_that_buffers_it() {
        let (socket, mut broker) = duplex(1024);
        let mut transport = Transport::new(BufWriter::new(socket));
        transport.output.push(7);

        let transfers = async { while poll_fn(|cx| transport.poll_transfer(cx)).await.is_ok() {} };
        tokio::time::timeout(Duration::from_secs(1), transfers).await.unwrap_err();
        drop(transport);

        assert_eq!(broker.read_u8().await.unwrap(), 7);
    }
}
