//! All that the driver can be sent.

use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot};
use warren_core::{Alarm, Event, Finding, Forward, NodeId, Query};

use super::upkeep::{Done, Install, Wanted};
use super::{FrontInput, NodeInput, State};
use crate::EngineError;
use crate::raft::{Committed, Tenure};

pub(crate) enum Input {
    Front(FrontInput),
    /// About another node, for the leader.
    Node(NodeId, NodeInput),
    Committed(Box<Committed>),
    Done(Box<Done>),
    Inspect(Box<dyn FnOnce(&State) + Send>),
    Snapshot(Wanted),
    Install(Box<Install>),
    Lead(Box<Tenure>),
    Resign,
    /// Stop dispatching, and say when all is committed: another node is about to lead.
    Quiesce(oneshot::Sender<()>),
    Stop,
    Fatal(Box<EngineError>),
}

/// From a node to the leader. Each is also a sign of life.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Up {
    pub forwards: Vec<Forward>,
    pub queries: Vec<(u64, Query)>,
    pub alarm: Option<Alarm>,
}

/// From the leader to a node: the events of one round, by session, and findings by query.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct Down {
    pub events: Vec<(u64, Event)>,
    pub findings: Vec<(u64, Finding)>,
}

#[derive(Clone)]
pub(crate) struct Inbox(mpsc::UnboundedSender<Input>);

impl Inbox {
    pub fn new() -> (Self, mpsc::UnboundedReceiver<Input>) {
        let (sender, receiver) = mpsc::unbounded_channel();
        (Self(sender), receiver)
    }

    /// Once the driver has stopped, whoever waits for an answer finds its channel closed.
    pub fn send(&self, input: Input) {
        self.0.send(input).ok();
    }

    /// `None` if the driver has stopped, or has no answer.
    pub async fn ask<T>(&self, input: impl FnOnce(oneshot::Sender<T>) -> Input) -> Option<T> {
        let (answer, answered) = oneshot::channel();
        self.send(input(answer));
        answered.await.ok()
    }

    pub async fn inspect<T: Send + 'static>(
        &self,
        look: impl FnOnce(&State) -> T + Send + 'static,
    ) -> Option<T> {
        self.ask(|answer| Input::Inspect(Box::new(|state| drop(answer.send(look(state)))))).await
    }
}
