//! What the commands that talk to a broker have in common.

use anyhow::{Context, Result};
use warren_client::AmqpUrl;

#[derive(clap::Args)]
pub struct BrokerArgs {
    /// The broker, as amqp://USER:PASSWORD@HOST:PORT/VHOST
    // Kept as text because clap quotes a value that fails to parse, password and all.
    #[arg(long, env = "WARREN_URL", hide_env_values = true, default_value = "amqp://localhost")]
    url: String,
}

impl BrokerArgs {
    pub fn url(&self) -> Result<AmqpUrl> {
        self.url.parse().context("bad broker URL")
    }
}

pub fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(command);
    // Dropping it would wait for a read of standard input, which may never end.
    runtime.shutdown_background();
    result
}
