//! The queue that a command publishes to or works on.

use anyhow::{Result, ensure};
use warren_client::{Connection, Error};
use warren_wire::Method;
use warren_wire::ReplyCode::{AccessRefused, NotFound, PreconditionFailed, ResourceLocked};

use crate::field::{self, Field};

#[derive(clap::Args)]
pub struct QueueArgs {
    /// The queue, which is declared as durable if it is missing
    queue: String,
    /// An argument for the queue if it is missing, such as x-delivery-limit=2. Repeat it for more
    #[arg(long = "queue-argument", value_name = "NAME=VALUE")]
    arguments: Vec<Field>,
}

impl QueueArgs {
    pub fn name(&self) -> Result<&str> {
        let queue = &self.queue;
        ensure!((1..=255).contains(&queue.len()), "a queue's name must be 1 to 255 bytes long");
        Ok(queue)
    }

    /// Asks first, because declaring an existing queue fails unless its arguments are repeated.
    pub async fn declare_if_missing(&self, connection: &mut Connection) -> Result<(), Error> {
        if !self.is_missing(connection).await? {
            return Ok(());
        }
        match self.declare(connection, false).await {
            // Either an argument is bad, or someone else has declared it since we asked.
            Err(error) if error.is_refusal(PreconditionFailed) => {
                connection.open_channel().await?;
                if self.is_missing(connection).await? { Err(error) } else { Ok(()) }
            }
            other => other,
        }
    }

    async fn is_missing(&self, connection: &mut Connection) -> Result<bool, Error> {
        let is_missing = match self.declare(connection, true).await {
            Err(error) if error.is_refusal(NotFound) => true,
            // We may be allowed to use a queue that we may not look at.
            Err(error) if error.is_refusal(AccessRefused) || error.is_refusal(ResourceLocked) => {
                false
            }
            other => return other.map(|()| false),
        };
        connection.open_channel().await?;
        Ok(is_missing)
    }

    async fn declare(&self, connection: &mut Connection, passive: bool) -> Result<(), Error> {
        let arguments = field::table(if passive { &[] } else { &self.arguments });
        let declare = Method::QueueDeclare {
            queue: &self.queue,
            passive,
            durable: true,
            exclusive: false,
            auto_delete: false,
            no_wait: false,
            arguments: arguments.as_table(),
        };
        connection.call(&declare).await
    }
}
