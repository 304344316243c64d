//! A frame is two lengths, a message in postcard, and raw data that is too large to copy through it.

use std::io::IoSlice;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use serde::Serialize;
use serde::de::DeserializeOwned;
use tokio::io::{AsyncReadExt, AsyncWriteExt, ReadHalf, WriteHalf};
use tokio::time::timeout;
use tokio_rustls::TlsStream;

use crate::{Connection, PeerError, Stream};

const LENGTHS: usize = 16;

/// The buffer grows with the bytes that arrive, not with a length that a peer has only claimed.
const LEAST_READ: usize = 32 << 10;
const MOST_READ: usize = 32 << 20;

/// How much is encrypted for one write to the socket.
const SOCKET_WRITE: usize = 256 << 10;

pub struct Reader {
    stream: ReadHalf<Stream>,
    buffer: BytesMut,
}

pub struct Writer(WriteHalf<Stream>);

pub(crate) fn split(mut stream: Stream) -> Connection {
    match &mut stream {
        TlsStream::Client(stream) => stream.get_mut().1.set_buffer_limit(Some(SOCKET_WRITE)),
        TlsStream::Server(stream) => stream.get_mut().1.set_buffer_limit(Some(SOCKET_WRITE)),
    }
    let (stream, writer) = tokio::io::split(stream);
    Connection { reader: Reader { stream, buffer: BytesMut::new() }, writer: Writer(writer) }
}

impl Reader {
    /// Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T, PeerError> {
        self.next_with().await.map(|(message, _)| message)
    }

    /// Gives up if no byte at all comes for this long. Safe to cancel.
    pub async fn next_unless_silent<T: DeserializeOwned>(
        &mut self,
        patience: Duration,
    ) -> Result<T, PeerError> {
        loop {
            if let Some(message) = self.next_or_progress(patience).await? {
                return Ok(message);
            }
        }
    }

    /// The same, but `None` if that time passes and only part of a message has come.
    pub async fn next_or_progress<T: DeserializeOwned>(
        &mut self,
        patience: Duration,
    ) -> Result<Option<T>, PeerError> {
        let had = self.buffer.len();
        match timeout(patience, self.next()).await {
            Ok(result) => result.map(Some),
            Err(_) if self.buffer.len() == had => Err(PeerError::Silent),
            Err(_) => Ok(None),
        }
    }

    /// Safe to cancel.
    pub async fn next_with<T: DeserializeOwned>(&mut self) -> Result<(T, Bytes), PeerError> {
        self.fill(LENGTHS).await?;
        let mut lengths = &self.buffer[..];
        let [message_len, data_len] = [(); 2].map(|()| lengths.get_u64_le() as usize);
        self.fill(LENGTHS.saturating_add(message_len).saturating_add(data_len)).await?;
        let message = postcard::from_bytes(&self.buffer[LENGTHS..][..message_len])
            .map_err(|error| PeerError::Foreign(error.to_string()))?;
        self.buffer.advance(LENGTHS + message_len);
        Ok((message, self.buffer.split_to(data_len).freeze()))
    }

    async fn fill(&mut self, len: usize) -> Result<(), PeerError> {
        while self.buffer.len() < len {
            let missing = (len - self.buffer.len()).min(MOST_READ);
            if self.buffer.capacity() - self.buffer.len() < missing {
                self.buffer.reserve(missing.max(LEAST_READ));
            }
            if self.stream.read_buf(&mut self.buffer).await? == 0 {
                return Err(PeerError::Closed);
            }
        }
        Ok(())
    }
}

impl Writer {
    pub async fn send<T: Serialize + ?Sized>(&mut self, message: &T) -> Result<(), PeerError> {
        self.send_with(message, &[]).await
    }

    /// The parts of `data` arrive as one.
    pub async fn send_with<T: Serialize + ?Sized>(
        &mut self,
        message: &T,
        data: &[Bytes],
    ) -> Result<(), PeerError> {
        let mut head = vec![0; LENGTHS];
        postcard::to_io(message, &mut head).expect("a vector takes any length");
        let lengths = [head.len() - LENGTHS, data.iter().map(Bytes::len).sum()];
        head[..LENGTHS]
            .copy_from_slice(lengths.map(|len| (len as u64).to_le_bytes()).as_flattened());

        let parts = [&head[..]].into_iter().chain(data.iter().map(|part| &part[..]));
        let mut parts = &mut Vec::from_iter(parts.map(IoSlice::new))[..];
        while !parts.is_empty() {
            let written = self.0.write_vectored(parts).await?;
            IoSlice::advance_slices(&mut parts, written);
        }
        Ok(self.0.flush().await?)
    }
}
