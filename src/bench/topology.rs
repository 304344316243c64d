//! The queues and exchange of one run, under a name that nothing else on the broker has.

use anyhow::Result;
use warren_client::{AmqpUrl, Connection};
use warren_wire::{Method, Table, TableBuf, Value};

use super::interrupt::Interrupt;
use super::properties::GROUP_HEADER;
use super::workload::{QueueType, Routing, Workload};

pub struct Topology {
    name: String,
    workload: Workload,
    /// Whether the broker may have anything of ours.
    touched: bool,
}

impl Topology {
    pub fn new(workload: Workload) -> Self {
        Self { name: format!("bench-{:08x}", fastrand::u32(..)), workload, touched: false }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn exchange(&self) -> &str {
        if self.exchange_kind().is_some() { &self.name } else { "" }
    }

    /// The keys that producers use in turn.
    pub fn routing_keys(&self) -> Vec<String> {
        match self.workload.routing {
            Routing::Default => self.queues().collect(),
            Routing::Topic => self.queues().map(|queue| queue + ".created.eu").collect(),
            Routing::Fanout => vec![String::new()],
        }
    }

    /// Consumers share out the queues, or share each queue if they outnumber them.
    pub fn queues_of(&self, consumer: u16) -> impl Iterator<Item = String> {
        let Workload { queues, consumers, .. } = self.workload;
        self.queues().skip((consumer % queues).into()).step_by(consumers.into())
    }

    /// Stops for an interrupt only between requests, so that none can land after the deletes.
    pub async fn declare(&mut self, url: &AmqpUrl, interrupt: &Interrupt) -> Result<()> {
        let mut connection = interrupt.guard(async { Ok(Connection::open(url).await?) }).await?;
        self.touched = true;
        if let Some(kind) = self.exchange_kind() {
            let declare = Method::ExchangeDeclare {
                exchange: &self.name,
                kind,
                passive: false,
                durable: true,
                auto_delete: false,
                internal: false,
                no_wait: false,
                arguments: Table::default(),
            };
            connection.call(&declare).await?;
        }
        for queue in self.queues() {
            interrupt.check()?;
            self.declare_queue(&mut connection, &queue).await?;
        }
        Ok(connection.close().await?)
    }

    /// Says what is left on the broker, as its name is random.
    pub fn keep(&self) {
        let name = &self.name;
        match self.workload.queues - 1 {
            _ if !self.touched => {}
            0 => eprintln!("warren: kept queue {name}-0"),
            last => eprintln!("warren: kept queues {name}-0 to {name}-{last}"),
        }
    }

    /// Connects afresh, because the run may have ended with its connections broken or blocked.
    pub async fn delete(&self, url: &AmqpUrl) -> Result<()> {
        if !self.touched {
            return Ok(());
        }
        let mut connection = Connection::open(url).await?;
        let (if_unused, if_empty, no_wait) = (false, false, false);
        for queue in self.queues() {
            let delete = Method::QueueDelete { queue: &queue, if_unused, if_empty, no_wait };
            connection.call(&delete).await?;
        }
        if self.exchange_kind().is_some() {
            let delete = Method::ExchangeDelete { exchange: &self.name, if_unused, no_wait };
            connection.call(&delete).await?;
        }
        Ok(connection.close().await?)
    }

    async fn declare_queue(&self, connection: &mut Connection, queue: &str) -> Result<()> {
        let arguments = self.queue_arguments();
        let declare = Method::QueueDeclare {
            queue,
            passive: false,
            durable: true,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: arguments.as_table(),
        };
        connection.call(&declare).await?;
        let pattern = match self.workload.routing {
            Routing::Default => return Ok(()),
            Routing::Topic => format!("{queue}.*.#"),
            Routing::Fanout => String::new(),
        };
        let bind = Method::QueueBind {
            queue,
            exchange: &self.name,
            routing_key: &pattern,
            no_wait: false,
            arguments: Table::default(),
        };
        Ok(connection.call(&bind).await?)
    }

    fn queue_arguments(&self) -> TableBuf {
        let Workload { retry, deduplicate_ms, groups, group_concurrency, .. } = self.workload;
        let mut arguments = self.type_arguments();
        if retry {
            arguments.push("x-delayed-retry-min", Value::I32(1));
        }
        if deduplicate_ms > 0 {
            arguments.push("x-message-deduplication", Value::Bool(true));
            arguments.push("x-cache-ttl", Value::I64(deduplicate_ms as i64));
        }
        if groups > 0 {
            arguments.push("x-group-header", Value::text(GROUP_HEADER));
        }
        if group_concurrency > 0 {
            arguments.push("x-group-concurrency", Value::I64(group_concurrency.into()));
        }
        arguments
    }

    fn type_arguments(&self) -> TableBuf {
        let of_type = |name| TableBuf::default().with("x-queue-type", Value::text(name));
        match (self.workload.queue_type, self.workload.priorities) {
            // A quorum queue has priorities unasked, and RabbitMQ refuses the argument there.
            (QueueType::Quorum, _) => of_type("quorum"),
            (QueueType::Stream, _) => of_type("stream"),
            (QueueType::Classic, 0) => of_type("classic"),
            (QueueType::Classic, levels) => {
                of_type("classic").with("x-max-priority", Value::I32(levels.into()))
            }
        }
    }

    fn queues(&self) -> impl Iterator<Item = String> {
        (0..self.workload.queues).map(|index| format!("{}-{index}", self.name))
    }

    fn exchange_kind(&self) -> Option<&'static str> {
        match self.workload.routing {
            Routing::Default => None,
            Routing::Topic => Some("topic"),
            Routing::Fanout => Some("fanout"),
        }
    }
}
