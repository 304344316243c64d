//! What the commands that talk to a broker have in common.

use anyhow::{Context, Result};
use warren_client::AmqpUrl;

use crate::exit::Status;
use crate::password;
use crate::tls::TlsArgs;

#[derive(clap::Args)]
pub struct BrokerArgs {
    /// The broker, as amqp[s]://USER@HOST:PORT/VHOST. The password comes from WARREN_PASSWORD or a
    /// prompt, unless the URL has USER:PASSWORD
    // Kept as text because clap quotes a value that fails to parse, password and all.
    #[arg(long, env = "WARREN_URL", hide_env_values = true, default_value = "amqp://localhost")]
    #[arg(help_heading = "Connection")]
    url: String,

    #[command(flatten)]
    tls: TlsArgs,
}

impl BrokerArgs {
    pub fn url(&self) -> Result<AmqpUrl> {
        let parsed = self.url.parse::<AmqpUrl>();
        let mut url =
            parsed.map_err(|error| Status::Usage.because(format!("bad broker URL: {error}")))?;
        if url.wants_tls() {
            url.set_tls(self.tls.load()?);
        }
        if let Some(user) = url.user_without_password() {
            url.set_password(password::of_caller(user)?);
        }
        Ok(url)
    }
}

pub fn block_on(command: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new().context("cannot start the runtime")?;
    let result = runtime.block_on(command);
    // Dropping it would wait for a read of standard input, which may never end.
    runtime.shutdown_background();
    result
}
