//! A lapin connection with one channel, in the words that the tests need.

use futures_util::StreamExt;
use lapin::message::Delivery;
use lapin::options::*;
use lapin::types::{AMQPValue, FieldTable};
use lapin::{
    BasicProperties, Channel, Confirmation, Connection, ConnectionProperties, ErrorKind,
    ExchangeKind, Queue,
};

use super::{eventually, in_time};

pub struct Client {
    pub connection: Connection,
    pub channel: Channel,
}

impl Client {
    /// With publisher confirms.
    pub async fn connect(url: &str) -> lapin::Result<Self> {
        let client = Self::open(url).await?;
        in_time(client.channel.confirm_select(ConfirmSelectOptions::default())).await?;
        Ok(client)
    }

    pub async fn transactional(url: &str) -> Self {
        let client = Self::open(url).await.unwrap();
        in_time(client.channel.tx_select()).await.unwrap();
        client
    }

    async fn open(url: &str) -> lapin::Result<Self> {
        let connection = in_time(Connection::connect(url, ConnectionProperties::default())).await?;
        let channel = in_time(connection.create_channel()).await?;
        Ok(Self { connection, channel })
    }

    /// Once this returns, the client's acks are on disk.
    pub async fn close(self) {
        in_time(self.connection.close(200, "OK".into())).await.unwrap();
    }

    /// For what may be refused, which closes the channel.
    async fn spare_channel(&self) -> Channel {
        in_time(self.connection.create_channel()).await.unwrap()
    }

    pub async fn declare(&self, queue: &str) {
        self.declare_with(queue, FieldTable::default()).await;
    }

    pub async fn declare_with(&self, queue: &str, arguments: FieldTable) {
        self.try_declare(queue, QueueDeclareOptions::durable(), arguments).await.unwrap();
    }

    pub async fn try_declare(
        &self,
        queue: &str,
        options: QueueDeclareOptions,
        arguments: FieldTable,
    ) -> lapin::Result<Queue> {
        in_time(self.spare_channel().await.queue_declare(queue.into(), options, arguments)).await
    }

    /// Each of these values must be refused, among arguments that are sound without it.
    pub async fn assert_refuses(&self, name: &str, values: &[AMQPValue], others: &FieldTable) {
        for value in values {
            let mut arguments = others.clone();
            arguments.insert(name.into(), value.clone());
            let declared =
                self.try_declare("refused", QueueDeclareOptions::durable(), arguments).await;
            assert!(declared.is_err(), "{name} took {value:?}");
            assert_refused_naming(declared, name);
        }
    }

    pub async fn declare_exchange(&self, name: &str, kind: &str) {
        self.declare_exchange_with(name, kind, true, FieldTable::default()).await;
    }

    pub async fn declare_exchange_with(
        &self,
        name: &str,
        kind: &str,
        durable: bool,
        arguments: FieldTable,
    ) {
        self.try_declare_exchange(name, kind, durable, arguments).await.unwrap();
    }

    pub async fn try_declare_exchange(
        &self,
        name: &str,
        kind: &str,
        durable: bool,
        arguments: FieldTable,
    ) -> lapin::Result<()> {
        let (kind, options) = (
            ExchangeKind::Custom(kind.into()),
            ExchangeDeclareOptions { durable, ..<_>::default() },
        );
        let channel = self.spare_channel().await;
        in_time(channel.exchange_declare(name.into(), kind, options, arguments)).await
    }

    /// An `x-delayed-message` exchange that routes as this kind does.
    pub async fn declare_delayed_exchange(&self, name: &str, kind: &str) {
        let routing = arguments([("x-delayed-type", string(kind))]);
        self.declare_exchange_with(name, "x-delayed-message", true, routing).await;
    }

    pub async fn delete_exchange(&self, name: &str) {
        in_time(self.channel.exchange_delete(name.into(), <_>::default())).await.unwrap();
    }

    pub async fn bind(&self, queue: &str, exchange: &str, key: &str) {
        let (options, arguments) = Default::default();
        let bind =
            self.channel.queue_bind(queue.into(), exchange.into(), key.into(), options, arguments);
        in_time(bind).await.unwrap();
    }

    pub async fn purge(&self, queue: &str) -> u32 {
        in_time(self.channel.queue_purge(queue.into(), QueuePurgeOptions::default())).await.unwrap()
    }

    pub async fn delete(&self, queue: &str) {
        in_time(self.channel.queue_delete(queue.into(), <_>::default())).await.unwrap();
    }

    pub async fn delete_if_empty(&self, queue: &str) -> lapin::Result<u32> {
        let options = QueueDeleteOptions { if_empty: true, ..<_>::default() };
        in_time(self.spare_channel().await.queue_delete(queue.into(), options)).await
    }

    async fn inspect(&self, queue: &str) -> lapin::Result<Queue> {
        let passive = QueueDeclareOptions { passive: true, ..<_>::default() };
        self.try_declare(queue, passive, FieldTable::default()).await
    }

    pub async fn has_queue(&self, queue: &str) -> bool {
        is_found(self.inspect(queue).await)
    }

    pub async fn has_exchange(&self, name: &str) -> bool {
        let passive = ExchangeDeclareOptions { passive: true, ..<_>::default() };
        let channel = self.spare_channel().await;
        let declare =
            channel.exchange_declare(name.into(), ExchangeKind::Direct, passive, <_>::default());
        is_found(in_time(declare).await)
    }

    pub async fn ready(&self, queue: &str) -> u32 {
        self.inspect(queue).await.unwrap().message_count()
    }

    pub async fn wait_until_ready(&self, queue: &str, count: u32) {
        let what = format!("{count} ready in {queue}");
        eventually(&what, async || (self.ready(queue).await == count).then_some(())).await;
    }

    /// Publishes with `mandatory`, and waits for the confirm if there is to be one.
    pub async fn offer(
        &self,
        exchange: &str,
        key: &str,
        body: &str,
        properties: BasicProperties,
    ) -> lapin::Result<Confirmation> {
        let options = BasicPublishOptions { mandatory: true, immediate: false };
        let (exchange, key, body) = (exchange.into(), key.into(), body.as_bytes());
        let publish = self.channel.basic_publish(exchange, key, options, body, properties);
        in_time(in_time(publish).await?).await
    }

    pub async fn publish_with(
        &self,
        exchange: &str,
        key: &str,
        body: &str,
        properties: BasicProperties,
    ) {
        let outcome = self.offer(exchange, key, body, properties).await.unwrap();
        assert!(
            matches!(outcome, Confirmation::Ack(None) | Confirmation::NotRequested),
            "{outcome:?}"
        );
    }

    pub async fn publish(&self, exchange: &str, key: &str, body: &str) {
        self.publish_with(exchange, key, body, BasicProperties::default()).await;
    }

    pub async fn put(&self, queue: &str, bodies: &[&str]) {
        for body in bodies {
            self.publish("", queue, body).await;
        }
    }

    pub async fn put_with(&self, queue: &str, body: &str, properties: BasicProperties) {
        self.publish_with("", queue, body, properties).await;
    }

    /// Sends them all before it waits for their confirms.
    pub async fn put_many(&self, queue: &str, bodies: &[String], properties: BasicProperties) {
        let mut confirms = Vec::new();
        for body in bodies {
            let (exchange, options) = Default::default();
            let publish = self.channel.basic_publish(
                exchange,
                queue.into(),
                options,
                body.as_bytes(),
                properties.clone(),
            );
            confirms.push(in_time(publish).await.unwrap());
        }
        for confirm in confirms {
            assert!(in_time(confirm).await.unwrap().is_ack());
        }
    }

    /// Whether the publish is confirmed, and not nacked.
    pub async fn is_taken(&self, queue: &str, body: &str) -> bool {
        self.offer("", queue, body, BasicProperties::default()).await.unwrap().is_ack()
    }

    /// Lets this much of the broker's own time go by: as long as it takes to expire a message.
    pub async fn let_pass(&self, millis: i32) {
        self.declare("bell").await;
        self.declare_with("timer", dead_letter_to("bell", [("x-message-ttl", millis.into())]))
            .await;
        self.put("timer", &["ring"]).await;
        self.ack(&self.get("bell").await).await;
        self.delete("timer").await;
    }

    /// Whether the message reached any queue.
    pub async fn routes(&self, exchange: &str, key: &str) -> bool {
        let outcome = self.offer(exchange, key, key, BasicProperties::default()).await.unwrap();
        outcome.take_message().is_none()
    }

    async fn poll(&self, queue: &str, no_ack: bool) -> Option<Delivery> {
        let get = self.channel.basic_get(queue.into(), BasicGetOptions { no_ack });
        in_time(get).await.unwrap().map(|got| got.delivery)
    }

    /// Waits for a message, and leaves it unacknowledged.
    pub async fn get(&self, queue: &str) -> Delivery {
        eventually(&format!("a message in {queue}"), async || self.poll(queue, false).await).await
    }

    /// Waits for a message, which must be this one, and leaves it unacknowledged.
    pub async fn expect(&self, queue: &str, body: &str) -> Delivery {
        let delivery = self.get(queue).await;
        assert_eq!(text(&delivery), body);
        delivery
    }

    pub async fn assert_offers_nothing(&self, queue: &str) {
        assert_eq!(self.poll(queue, false).await.as_ref().map(text), None, "in {queue}");
    }

    /// Removes the messages that are ready now.
    pub async fn take_all(&self, queue: &str) -> Vec<Delivery> {
        let mut taken = Vec::new();
        while let Some(delivery) = self.poll(queue, true).await {
            taken.push(delivery);
        }
        taken
    }

    /// The same, for their bodies.
    pub async fn drain(&self, queue: &str) -> Vec<String> {
        self.take_all(queue).await.iter().map(|delivery| text(delivery).to_owned()).collect()
    }

    pub async fn prefetch(&self, count: u16) {
        in_time(self.channel.basic_qos(count, BasicQosOptions { global: false })).await.unwrap();
    }

    pub async fn global_prefetch(&self, count: u16) {
        in_time(self.channel.basic_qos(count, BasicQosOptions { global: true })).await.unwrap();
    }

    pub async fn consume(&self, queue: &str) -> Consumer {
        self.consume_with(queue, BasicConsumeOptions::default()).await
    }

    pub async fn consume_with(&self, queue: &str, options: BasicConsumeOptions) -> Consumer {
        let (tag, arguments) = Default::default();
        let consume = self.channel.basic_consume(queue.into(), tag, options, arguments);
        Consumer(in_time(consume).await.unwrap())
    }

    pub async fn try_consume(&self, queue: &str, arguments: FieldTable) -> lapin::Result<Consumer> {
        let (tag, options) = Default::default();
        in_time(self.channel.basic_consume(queue.into(), tag, options, arguments))
            .await
            .map(Consumer)
    }

    /// Takes a message on a lease that is about to end, by a consumer that has room for no other.
    pub async fn take_briefly(&self, queue: &str) -> (Consumer, Delivery) {
        self.prefetch(1).await;
        let lease = arguments([("x-visibility-timeout", 50.into())]);
        let mut consumer = self.try_consume(queue, lease).await.unwrap();
        let delivery = consumer.next().await;
        (consumer, delivery)
    }

    pub async fn cancel(&self, consumer: &Consumer) {
        in_time(self.channel.basic_cancel(consumer.0.tag(), <_>::default())).await.unwrap();
    }

    pub async fn ack(&self, delivery: &Delivery) {
        in_time(self.channel.basic_ack(delivery.delivery_tag, <_>::default())).await.unwrap();
        self.round_trip().await;
    }

    pub async fn requeue(&self, delivery: &Delivery) {
        let options = BasicNackOptions { requeue: true, multiple: false };
        in_time(self.channel.basic_nack(delivery.delivery_tag, options)).await.unwrap();
        self.round_trip().await;
    }

    pub async fn reject(&self, delivery: &Delivery) {
        self.reject_with(delivery, BasicRejectOptions { requeue: false }).await;
    }

    pub async fn reject_and_requeue(&self, delivery: &Delivery) {
        self.reject_with(delivery, BasicRejectOptions { requeue: true }).await;
    }

    async fn reject_with(&self, delivery: &Delivery, options: BasicRejectOptions) {
        in_time(self.channel.basic_reject(delivery.delivery_tag, options)).await.unwrap();
        self.round_trip().await;
    }

    /// Says more about a delivery that it holds.
    pub async fn report(&self, delivery: &Delivery, name: &str, value: AMQPValue) {
        let tag = delivery.delivery_tag.to_string();
        self.publish_with("amq.warren.delivery", &tag, "", headers([(name, value)])).await;
    }

    /// Makes sure that the broker has acted on all that this connection sent.
    async fn round_trip(&self) {
        assert!(self.has_exchange("amq.direct").await);
    }

    pub async fn commit(&self) -> lapin::Result<()> {
        in_time(self.channel.tx_commit()).await
    }
}

pub struct Consumer(lapin::Consumer);

impl Consumer {
    pub async fn next(&mut self) -> Delivery {
        self.try_next().await.expect("the consumer was ended")
    }

    /// `None` once it is cancelled or its connection is lost.
    pub async fn try_next(&mut self) -> Option<Delivery> {
        in_time(self.0.next()).await?.ok()
    }
}

fn is_found<T>(result: lapin::Result<T>) -> bool {
    result.map_err(|error| assert_eq!(refusal(&error).0, 404, "{error}")).is_ok()
}

/// The code and text with which the broker closed the channel or the connection.
#[track_caller]
pub fn refusal(error: &lapin::Error) -> (u16, String) {
    let ErrorKind::ProtocolError(refusal) = error.kind() else { panic!("no refusal: {error}") };
    (refusal.get_id(), refusal.get_message().to_string())
}

#[track_caller]
pub fn assert_refused_naming<T>(result: lapin::Result<T>, name: &str) {
    let Err(error) = result else { panic!("a bad {name} was accepted") };
    let (code, why) = refusal(&error);
    assert!(code == 406 && why.contains(name), "{code} {why} is no 406 that names {name}");
}

pub fn text(delivery: &Delivery) -> &str {
    str::from_utf8(&delivery.data).unwrap()
}

pub fn header<'a>(delivery: &'a Delivery, name: &str) -> Option<&'a AMQPValue> {
    delivery.properties.headers().as_ref()?.inner().get(name)
}

pub fn failures(delivery: &Delivery) -> Option<i64> {
    header(delivery, "x-delivery-count").map(|count| count.as_long_long_int().unwrap())
}

/// The queue and the reason.
pub fn latest_death(delivery: &Delivery) -> [String; 2] {
    ["x-last-death-queue", "x-last-death-reason"]
        .map(|name| header(delivery, name).unwrap().as_long_string().unwrap().to_string())
}

pub fn string(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

pub fn arguments<'a>(entries: impl IntoIterator<Item = (&'a str, AMQPValue)>) -> FieldTable {
    let mut table = FieldTable::default();
    for (key, value) in entries {
        table.insert(key.into(), value);
    }
    table
}

/// Arguments that send dead letters to this queue, and some more.
pub fn dead_letter_to<const N: usize>(queue: &str, more: [(&str, AMQPValue); N]) -> FieldTable {
    let route =
        [("x-dead-letter-exchange", string("")), ("x-dead-letter-routing-key", string(queue))];
    arguments(route.into_iter().chain(more))
}

pub fn headers<const N: usize>(entries: [(&str, AMQPValue); N]) -> BasicProperties {
    BasicProperties::default().with_headers(arguments(entries))
}

pub fn delayed_by(millis: i64) -> BasicProperties {
    headers([("x-opt-delivery-delay", millis.into())])
}

/// So many bodies, which sort in the order that they have.
pub fn numbers(count: usize) -> Vec<String> {
    (0..count).map(|number| format!("{number:05}")).collect()
}
