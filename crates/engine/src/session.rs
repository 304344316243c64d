//! A session for a front door that takes one request at a time.

use warren_core::{
    Actor, Alarm, Call, ChannelId, Command, Delivery, Edit, Edited, Event, Finding, Login, Name,
    Outcome, Publish, Query, Reply, Settle, View,
};
use warren_wire::{Refusal, ReplyCode};

use crate::{Broker, Link, Unavailable};

#[derive(Debug, thiserror::Error)]
pub enum RequestError {
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
    #[error("{}", .0.reason)]
    Refused(#[from] Refusal),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Fate {
    Stored,
    Unroutable,
    /// By a queue that is full.
    Refused,
}

/// It has one channel, and is of no more use after an error.
pub struct Session {
    link: Link,
    broker: Broker,
    /// Replies to its login and its channel that have yet to come.
    unawaited: u32,
}

impl Broker {
    pub fn session(&self, actor: Actor, vhost: Name) -> Result<Session, Refusal> {
        match vhost.is_empty() {
            true => Err(ReplyCode::NotFound.because("no vhost has an empty name")),
            false => Ok(self.open(actor, vhost)),
        }
    }

    fn open(&self, actor: Actor, vhost: Name) -> Session {
        let mut link = self.link();
        let calls = [Call::Connect(Login { actor, vhost, client: None }), Call::OpenChannel];
        link.send(calls.map(|call| Command::Call(Session::CHANNEL, call.into())).into());
        Session { link, broker: self.clone(), unawaited: 2 }
    }

    pub async fn edit(&self, actor: Actor, edits: Vec<Edit>) -> Result<Edited, RequestError> {
        let Reply::Edited(edited) =
            self.open(actor, Name::default()).call(Call::Edit(edits)).await?
        else {
            unreachable!("edits have their own kind of reply")
        };
        Ok(edited)
    }

    pub async fn view<T>(
        &self,
        actor: Actor,
        vhost: Option<Name>,
        view: View,
    ) -> Result<T, RequestError>
    where
        T: TryFrom<Finding, Error = Refusal>,
    {
        Ok(self.query(Query::View { actor, vhost, view }).await?.try_into()?)
    }
}

impl Session {
    pub const CHANNEL: ChannelId = 1;

    pub async fn call(&mut self, call: Call) -> Result<Reply, RequestError> {
        self.finish_opening().await?;
        self.link.send(vec![Command::Call(Self::CHANNEL, call.into())]);
        loop {
            if let Event::Reply(reply) = self.next().await? {
                return Ok(reply?);
            }
        }
    }

    /// They are mandatory, and ask for confirms. Returns the fate of each message.
    pub async fn publish(&mut self, publishes: Vec<Publish>) -> Result<Vec<Fate>, RequestError> {
        let (mut fates, mut returned) = (Vec::new(), 0);
        let all = publishes.iter().map(|it| it.run.count as usize).sum();
        self.finish_opening().await?;
        self.link.send(publishes.into_iter().map(Command::Publish).collect());
        // The credit comes last, and an idle session would hold on to it.
        while fates.len() < all || self.link.has_in_flight() {
            match self.next().await? {
                Event::Return { run, .. } => returned += run.count,
                Event::Confirm { count, stored, .. } => {
                    let fate = |at| {
                        if at < returned {
                            Fate::Unroutable
                        } else if stored {
                            Fate::Stored
                        } else {
                            Fate::Refused
                        }
                    };
                    fates.extend((0..count).map(fate));
                    returned -= returned.min(count);
                }
                Event::PublishRefused { refusal, .. } => return Err(refusal.into()),
                _ => {}
            }
        }
        Ok(fates)
    }

    /// For one that has been idle: whether the broker has closed it meanwhile.
    pub fn has_ended(&mut self) -> bool {
        self.unawaited == 0
            && std::iter::from_fn(|| self.link.try_next())
                .any(|event| matches!(event, Event::Closed(_)))
    }

    /// For what a [`Call::Get`] has brought. A [`Call::Close`] waits until it is logged.
    pub fn settle(&mut self, delivery: &Delivery, outcome: Outcome) {
        let Delivery { lane, first, failures, ref run, .. } = *delivery;
        let (seqs, body_bytes) = (first..first + u64::from(run.count), run.body_bytes.into());
        let settle = Settle {
            channel: Self::CHANNEL,
            consumer: None,
            lane,
            failures,
            seqs,
            body_bytes,
            outcome,
        };
        self.link.send(vec![Command::Settle(settle)]);
    }

    /// A request does not sit out an alarm, which may last for hours.
    async fn next(&mut self) -> Result<Event, RequestError> {
        match self.link.next().await {
            Some(Event::Blocked(alarm)) if alarm != Alarm::Rate => {
                Err(Unavailable::Blocked(alarm).into())
            }
            Some(Event::Closed(_)) | None => Err(self.broker.excuse().into()),
            Some(event) => Ok(event),
        }
    }

    /// A gateway starts a session afresh if it has never heard of it, so a command that went with the
    /// login could be carried out twice.
    async fn finish_opening(&mut self) -> Result<(), RequestError> {
        while self.unawaited > 0 {
            if let Event::Reply(reply) = self.next().await? {
                self.unawaited -= reply.map(|_| 1)?;
            }
        }
        Ok(())
    }
}
