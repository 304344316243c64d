//! One request's way to the dispatcher, in the name of its key's user, and the names that queues have for it.

use percent_encoding::{percent_decode_str, utf8_percent_encode};
use warren_core::{AccessKey, Actor, Call, Finding, Name, Outline, Publish, Reply, View};
use warren_engine::{Fate, Session};
use warren_wire::Refusal;

use crate::Server;
use crate::error::{Kind, Result, invalid};
use crate::signature::RESERVED;

/// Warren has no accounts, and URLs and ARNs need one.
const ACCOUNT: &str = "000000000000";

/// A session, which a connection keeps from one request to the next.
pub(crate) struct Line {
    key: AccessKey,
    session: Session,
}

pub(crate) struct Caller {
    pub server: Server,
    pub key: AccessKey,
    /// The scheme and host by which the client has come.
    origin: String,
    region: String,
    session: Option<Session>,
}

impl Caller {
    pub fn new(
        server: Server,
        key: AccessKey,
        origin: String,
        region: &str,
        line: Option<Line>,
    ) -> Self {
        let mut session = line.filter(|line| line.key == key).map(|line| line.session);
        session.take_if(|session| session.has_ended());
        Self { server, key, origin, region: region.into(), session }
    }

    pub fn into_line(self) -> Option<Line> {
        Some(Line { key: self.key, session: self.session? })
    }

    /// It is put back only after a success, as an error ends it.
    fn take_session(&mut self) -> Result<Session, Refusal> {
        self.session
            .take()
            .map_or_else(|| self.server.broker.session(self.actor(), self.key.vhost.clone()), Ok)
    }

    fn actor(&self) -> Actor {
        Actor::User(self.key.user.clone())
    }

    pub async fn call(&mut self, call: Call) -> Result<Reply> {
        let mut session = self.take_session()?;
        let reply = session.call(call).await?;
        self.session = Some(session);
        Ok(reply)
    }

    pub async fn publish(&mut self, publishes: Vec<Publish>) -> Result<Vec<Fate>> {
        let mut session = self.take_session()?;
        let fates = session.publish(publishes).await?;
        self.session = Some(session);
        Ok(fates)
    }

    pub async fn view<T: TryFrom<Finding, Error = Refusal>>(&self, view: View) -> Result<T> {
        Ok(self.server.broker.view(self.actor(), Some(self.key.vhost.clone()), view).await?)
    }

    pub async fn find(&self, queue: &Name) -> Result<Option<Outline>> {
        self.view(View::Outline { queue: queue.clone() }).await
    }

    pub async fn outline(&self, queue: &Name) -> Result<Outline> {
        self.find(queue).await?.ok_or_else(|| {
            Kind::QueueDoesNotExist
                .because(format!("there is no queue {queue:?} that this key may use"))
        })
    }

    pub fn url(&self, queue: &str) -> String {
        format!("{}/{ACCOUNT}/{}", self.origin, utf8_percent_encode(queue, RESERVED))
    }

    pub fn arn(&self, queue: &str) -> String {
        format!("arn:aws:sqs:{}:{ACCOUNT}:{queue}", self.region)
    }
}

/// Only its last part counts, so a URL from another node or from Amazon works too.
pub(crate) fn queue_of_url(url: &str) -> Name {
    percent_decode_str(url.trim_end_matches('/').rsplit('/').next().unwrap_or_default())
        .decode_utf8_lossy()
        .into()
}

pub(crate) fn queue_of_arn(arn: &str) -> Result<Name> {
    match Vec::from_iter(arn.splitn(6, ':'))[..] {
        ["arn", _, "sqs", _, _, name] => Ok(name.into()),
        _ => Err(invalid(format!("{arn:?} is not the ARN of a queue"))),
    }
}
