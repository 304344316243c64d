//! SIGTERM and Ctrl-C: the first asks for a stop, and the second forces it.

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio::sync::watch;

/// How many signals have come.
pub struct Stop(watch::Sender<u64>);

impl Stop {
    pub fn listen() -> Result<Self> {
        let signals = watch::Sender::new(0);
        for kind in [SignalKind::interrupt(), SignalKind::terminate()] {
            let (mut signal, signals) = (signal(kind)?, signals.clone());
            tokio::spawn(async move {
                while signal.recv().await.is_some() {
                    signals.send_modify(|count| *count += 1);
                }
            });
        }
        Ok(Self(signals))
    }

    pub fn is_asked(&self) -> bool {
        *self.0.borrow() > 0
    }

    pub async fn asked(&self) {
        self.wait_for(1).await;
    }

    pub async fn forced(&self) {
        self.wait_for(2).await;
    }

    async fn wait_for(&self, signals: u64) {
        self.0.subscribe().wait_for(|&count| count >= signals).await.expect("we hold a sender");
    }
}
