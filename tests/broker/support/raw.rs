//! A client at the level of frames, for what no library would do.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use warren_wire::{
    Frame, FrameKind, LongString, Method, MethodId, PROTOCOL_HEADER, Properties, Table, TableBuf,
    Value, put_content, put_method,
};

use super::{Broker, in_time};

const FRAME_MAX: usize = 128 << 10;

pub struct Raw {
    stream: TcpStream,
    input: Vec<u8>,
    /// Of the frame that was read last.
    payload: Vec<u8>,
    /// The heartbeat interval that the broker offered.
    pub heartbeat: u16,
}

impl Raw {
    /// The only channel that it opens.
    pub const CHANNEL: u16 = 1;

    /// Has sent nothing yet.
    pub async fn socket(broker: &Broker) -> Self {
        let stream = in_time(TcpStream::connect(broker.address("amqp"))).await.unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, input: Vec::new(), payload: Vec::new(), heartbeat: 0 }
    }

    /// Logged in as guest, with the channel open.
    pub async fn open(broker: &Broker) -> Self {
        let mut raw = Self::socket(broker).await;
        raw.write(&PROTOCOL_HEADER).await;
        raw.expect(MethodId::ConnectionStart).await;
        let capabilities = TableBuf::from_iter([("connection.blocked", Value::Bool(true))]);
        let properties =
            TableBuf::from_iter([("capabilities", Value::Table(capabilities.as_table()))]);
        let login = Method::ConnectionStartOk {
            client_properties: properties.as_table(),
            mechanism: "PLAIN",
            response: LongString(b"\0guest\0guest"),
            locale: "en_US",
        };
        raw.send(login).await;
        let Method::ConnectionTune { heartbeat, .. } = raw.next().await else { panic!("no tune") };
        raw.heartbeat = heartbeat;
        raw.send(Method::ConnectionTuneOk { channel_max: 0, frame_max: 0, heartbeat: 0 }).await;
        raw.call(Method::ConnectionOpen { vhost: "/" }, MethodId::ConnectionOpenOk).await;
        raw.call(Method::ChannelOpen, MethodId::ChannelOpenOk).await;
        raw
    }

    pub async fn write(&mut self, bytes: &[u8]) {
        in_time(self.stream.write_all(bytes)).await.unwrap();
    }

    pub async fn send(&mut self, method: Method<'_>) {
        let is_for_connection = method.id().numbers().0 == 10;
        let mut bytes = Vec::new();
        put_method(&mut bytes, if is_for_connection { 0 } else { Self::CHANNEL }, &method);
        self.write(&bytes).await;
    }

    pub async fn call(&mut self, method: Method<'_>, answer: MethodId) {
        self.send(method).await;
        self.expect(answer).await;
    }

    /// The frames of one publish to a queue, given its encoded properties.
    pub fn publish_frames(queue: &str, properties: &[u8], body: &[u8]) -> Vec<u8> {
        let (routing_key, mut bytes) = (queue.as_bytes(), Vec::new());
        let publish =
            Method::BasicPublish { exchange: b"", routing_key, mandatory: false, immediate: false };
        put_method(&mut bytes, Self::CHANNEL, &publish);
        put_content(&mut bytes, Self::CHANNEL, properties, body, FRAME_MAX);
        bytes
    }

    pub fn plain_publish(queue: &str, body: &[u8]) -> Vec<u8> {
        Self::publish_frames(queue, &Properties::default().encode(), body)
    }

    pub async fn select_confirms(&mut self) {
        self.call(Method::ConfirmSelect { no_wait: false }, MethodId::ConfirmSelectOk).await;
    }

    /// With acks, and no prefetch limit.
    pub async fn consume(&mut self, queue: &str) {
        let consume = Method::BasicConsume {
            queue,
            consumer_tag: "",
            no_local: false,
            no_ack: false,
            exclusive: false,
            no_wait: false,
            arguments: Table::default(),
        };
        self.call(consume, MethodId::BasicConsumeOk).await;
    }

    /// The next method. Content is skipped.
    pub async fn next(&mut self) -> Method<'_> {
        while self.next_frame().await != FrameKind::Method {}
        Method::decode(&self.payload).unwrap()
    }

    pub async fn expect(&mut self, expected: MethodId) {
        let method = self.next().await;
        assert_eq!(method.id(), expected, "{method:?}");
    }

    /// The next two methods are these, in either order.
    pub async fn expect_both(&mut self, one: MethodId, other: MethodId) {
        let came = [self.next().await.id(), self.next().await.id()];
        assert!(came == [one, other] || came == [other, one], "{came:?}");
    }

    /// The code and text of the `connection.close` that comes next.
    pub async fn expect_connection_close(&mut self) -> (u16, String) {
        match self.next().await {
            Method::ConnectionClose { code, text, .. } => {
                (code, String::from_utf8_lossy(text).into())
            }
            other => panic!("{other:?} instead of connection.close"),
        }
    }

    /// Reads until the broker closes the socket.
    pub async fn expect_hang_up(mut self) {
        // A reset is a hang-up too.
        in_time(self.stream.read_to_end(&mut self.input)).await.ok();
    }

    async fn next_frame(&mut self) -> FrameKind {
        loop {
            if let Some(frame) = Frame::parse(&self.input, FRAME_MAX).unwrap() {
                let (kind, len) = (frame.kind, frame.encoded_len());
                self.payload = frame.payload.to_vec();
                self.input.drain(..len);
                return kind;
            }
            self.input.reserve(FRAME_MAX);
            let read = in_time(self.stream.read_buf(&mut self.input)).await.unwrap();
            assert_ne!(read, 0, "the broker hung up");
        }
    }
}
