//! Takes commands in, and makes publishes wait while there is no room to store them.

use std::collections::VecDeque;
use std::mem;

use super::Dispatcher;
use crate::{Alarm, Call, Command, Event, QueueId, SessionId};

/// How much more the node can store.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Room {
    /// Set aside on disk already, beyond what is kept for acks.
    pub reserved: u64,
    /// The most of it that one command can use.
    pub largest_reserved: u64,
    /// What more could be had from the disk, by a publish and by a dead letter.
    pub for_publishes: u64,
    pub for_moves: u64,
    pub alarm: Option<Alarm>,
}

#[derive(Default)]
pub(super) struct Intake {
    room: Room,
    /// Sessions with held commands, the longest waiting first.
    holding: VecDeque<SessionId>,
    /// Queues that have dead letters to move, and the most room that one of them needs.
    starved: Vec<QueueId>,
    starved_len: u64,
}

impl Dispatcher {
    pub fn handle(&mut self, id: SessionId, commands: impl IntoIterator<Item = Command>) {
        let mut credit = 0;
        for command in commands {
            let cost = command.cost();
            let is_holding = self.sessions.get(&id).is_some_and(|session| !session.held.is_empty());
            let must_wait = match command {
                // Consumers go on draining on a connection whose publishes wait.
                Command::Settle(_) | Command::Drained(_) => false,
                // What a lost client left waiting was never confirmed, and an alarm may last.
                Command::Disconnect => is_holding && !self.sessions[&id].blocked,
                Command::Call(_, ref call) if is_holding && matches!(**call, Call::Get { .. }) => {
                    let session = &self.sessions[&id];
                    // Replies keep their order, so it can pass only publishes.
                    !session.blocked
                        || session.held.iter().any(|held| matches!(held, Command::Call(..)))
                }
                _ => {
                    is_holding
                        || !self.has_room_for(cost)
                        || self.depends_on_absent_node(id, &command)
                }
            };
            match self.sessions.get_mut(&id).filter(|_| must_wait) {
                Some(session) => {
                    session.held.push_back(command);
                    if !is_holding {
                        self.intake.holding.push_back(id);
                        self.tell_if_blocked(id);
                    }
                }
                None => {
                    credit += cost;
                    self.execute(id, command);
                    if self.journal.is_full() {
                        self.end_commands(id, mem::take(&mut credit));
                        self.seal();
                    }
                }
            }
        }
        self.end_commands(id, credit);
    }

    fn end_commands(&mut self, id: SessionId, credit: u64) {
        if credit > 0 {
            self.answer_once_logged(id, Event::Credit(credit));
        }
        self.log_answers(id);
    }

    /// To be called whenever it may have changed, and after each commit.
    pub fn set_room(&mut self, room: Room) {
        self.intake.room = room;
        if self.has_room_to_move(self.intake.starved_len) {
            self.intake.starved_len = 0;
            for id in mem::take(&mut self.intake.starved) {
                if let Some(queue) = self.queues.get_mut(&id) {
                    queue.starved = false;
                    self.wake(id);
                }
            }
        }
        for _ in 0..self.intake.holding.len() {
            let id = self.intake.holding.pop_front().expect("counted");
            let Some(next) = self.sessions.get(&id).and_then(|session| session.held.front()) else {
                continue;
            };
            if self.has_room_for(next.cost()) {
                self.resume(id);
            } else {
                self.intake.holding.push_back(id);
                self.tell_if_blocked(id);
            }
        }
    }

    fn has_room_for(&self, len: u64) -> bool {
        let Room { for_publishes, alarm, .. } = self.intake.room;
        len == 0 || (alarm.is_none() && self.fits(len, for_publishes))
    }

    /// Dead letters ignore alarms. A move frees as much as it takes, and until it is made nobody
    /// can drain the message, so a disk full of them would stay full.
    pub(super) fn has_room_to_move(&self, len: u64) -> bool {
        self.fits(len, self.intake.room.for_moves)
    }

    /// One command may overdraw the reserve, if the disk can make up for it.
    fn fits(&self, len: u64, obtainable: u64) -> bool {
        let Room { reserved, largest_reserved, .. } = self.intake.room;
        let pending = self.journal.pending_len();
        if len <= obtainable {
            pending < reserved
        } else {
            len <= largest_reserved && pending + len <= reserved
        }
    }

    /// Wakes the queue once there is room for `len` bytes.
    pub(super) fn wait_for_room(&mut self, id: QueueId, len: u64) {
        self.intake.starved_len = self.intake.starved_len.max(len);
        if !mem::replace(&mut self.queue_mut(id).starved, true) {
            self.intake.starved.push(id);
        }
    }

    fn resume(&mut self, id: SessionId) {
        let session = self.sessions.get_mut(&id).expect("it holds commands");
        let held = mem::take(&mut session.held);
        if mem::take(&mut session.blocked) {
            self.outbox.send(id, 0, Event::Unblocked);
        }
        self.handle(id, held);
    }

    /// A wait for the log to catch up is too short to mention.
    fn tell_if_blocked(&mut self, id: SessionId) {
        let Room { largest_reserved, for_publishes, alarm, .. } = self.intake.room;
        let session = self.sessions.get_mut(&id).expect("it holds commands");
        let too_big = session
            .held
            .front()
            .is_some_and(|next| next.cost() > largest_reserved.max(for_publishes));
        let Some(alarm) = alarm.or(too_big.then_some(Alarm::Disk)) else { return };
        if !mem::replace(&mut session.blocked, true) {
            self.outbox.send(id, 0, Event::Blocked(alarm));
        }
        if matches!(session.held.back(), Some(Command::Disconnect)) {
            self.disconnect(id);
        }
    }
}
