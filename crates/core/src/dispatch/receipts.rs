//! In a cluster, the answers to a session's commands are logged in the same batch as their effects,
//! so that whoever leads next can repeat those that never arrived.

use std::mem;

use super::Dispatcher;
use crate::ledger::{Answers, Record};
use crate::{BatchNo, Event, Notice, SessionId};

impl Dispatcher {
    /// Keeps an answer to the command in hand. Returns the batch that it has to wait for.
    pub(super) fn keep_answer(&mut self, event: &Event) -> BatchNo {
        if !self.is_clustered() {
            return 0;
        }
        self.answers.events.push(event.clone());
        self.journal.open()
    }

    /// Must follow a session's commands before the batch is sealed, or another session is served.
    pub(super) fn log_answers(&mut self, id: SessionId) {
        let mut answers = mem::take(&mut self.answers);
        let Some(session) = self.is_clustered().then(|| self.sessions.get(&id)).flatten() else {
            return;
        };
        let logged = || self.ledger().sessions.get(&id).into_iter().flatten();
        let heard = logged().take_while(|it| it.receipt.serial <= session.heard);
        let mut spent = heard.flat_map(|it| &it.events);
        // With nothing to answer, a record is worth logging only to let go of a message.
        if answers == Answers::default() && !spent.any(|it| matches!(it, Event::Return { .. })) {
            return;
        }
        answers.receipt.serial = logged().next_back().map_or(0, |last| last.receipt.serial) + 1;
        let receipt = Event::Notice(Notice::Receipt(answers.receipt));
        self.journal.log(Record::Answer { session: id, heard: session.heard, answers });
        self.outbox.send(id, self.journal.open(), receipt);
    }

    pub(super) fn repeat_answers(&mut self, id: SessionId, heard: u64) {
        let after = self.journal.latest();
        let logged = self.journal.ledger.sessions.get(&id).into_iter().flatten();
        for Answers { receipt, events } in logged.filter(|it| it.receipt.serial > heard) {
            for event in events.iter().cloned().chain([Event::Notice(Notice::Receipt(*receipt))]) {
                self.outbox.send(id, after, event);
            }
        }
    }

    pub(super) fn log_end(&mut self, id: SessionId) {
        if self.ledger().sessions.contains_key(&id) {
            self.journal.log(Record::EndSession { session: id });
        }
        if self.is_clustered() {
            self.outbox.send(id, self.journal.latest(), Event::Notice(Notice::Ended));
        }
    }
}
