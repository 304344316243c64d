//! The definitions that a node imports as it starts.

use std::fs;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use tracing::{info, warn};
use warren_core::Actor;
use warren_engine::Broker;
use warren_http::{ApiError, Definitions};

use super::Settings;

const RETRY_AFTER: Duration = Duration::from_secs(2);

pub struct StartupDefinitions(Option<(PathBuf, Vec<u8>)>);

impl StartupDefinitions {
    /// A file that cannot be parsed stops the node before it has touched its data.
    pub fn read(settings: &Settings) -> Result<Self> {
        let Some(path) = &settings.definitions else { return Ok(Self(None)) };
        let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
        Definitions::parse(&bytes).with_context(|| path.display().to_string())?;
        Ok(Self(Some((path.clone(), bytes))))
    }

    /// Leaves it for [`Self::finish`] if there is no leader, or no room.
    pub async fn try_import(&mut self, broker: &Broker) -> Result<()> {
        let Some((path, bytes)) = &self.0 else { return Ok(()) };
        match Definitions::parse(bytes)?.import(broker, Actor::Broker, None).await {
            Err(ApiError::Unavailable(cause)) => warn!("the definitions have to wait: {cause}"),
            imported => {
                imported.with_context(|| path.display().to_string())?;
                info!("imported the definitions in {}", path.display());
                self.0 = None;
            }
        }
        Ok(())
    }

    pub async fn finish(mut self, broker: &Broker) -> Result<()> {
        while self.0.is_some() {
            self.try_import(broker).await?;
            tokio::time::sleep(RETRY_AFTER).await;
        }
        Ok(())
    }
}
