//! Takes commands in, and makes publishes wait while the node or a queue has no room for them.

use std::collections::VecDeque;
use std::mem;

use super::Dispatcher;
use super::throttle::Gate;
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
    /// Sessions whose commands wait for the node, the longest waiting first.
    pub holding: VecDeque<SessionId>,
    /// Queues that have room for their waiters, and the one whose waiter is being served.
    pub open_gates: Vec<QueueId>,
    pub turn_at: Option<QueueId>,
    /// For the commands in hand.
    credit: u64,
    /// Queues that have messages to move, and the most room that one of them needs.
    starved: Vec<QueueId>,
    starved_len: u64,
}

impl Dispatcher {
    pub fn handle(&mut self, id: SessionId, commands: impl IntoIterator<Item = Command>) {
        for command in commands {
            match self.sessions.get_mut(&id).filter(|session| !session.held.is_empty()) {
                Some(session) if !may_pass(&command, &session.held, session.blocked) => {
                    session.held.push_back(command)
                }
                _ => _ = self.try_command(id, command),
            }
        }
        self.end_commands(id);
    }

    /// Returns whether all of it was done. If not, the rest is first among the session's held ones.
    fn try_command(&mut self, id: SessionId, command: Command) -> bool {
        let cost = command.cost();
        let must_wait = !self.has_room_for(cost) || self.depends_on_absent_node(id, &command);
        if let Some(session) = self.sessions.get_mut(&id).filter(|_| must_wait) {
            session.held.push_front(command);
            self.wait_for_node(id);
            return false;
        }
        let rest = self.execute(id, command);
        self.intake.credit += cost - rest.as_ref().map_or(0, |(rest, _)| rest.cost());
        if self.journal.is_full() {
            self.end_commands(id);
            self.seal();
        }
        let Some((rest, Gate { queue, need, alarm })) = rest else { return true };
        let session = self.sessions.get_mut(&id).expect("its channel is open");
        session.held.push_front(rest);
        session.last_gate = Some(queue);
        let throttle = self.queue_mut(queue).throttle.as_mut().expect("it has a gate");
        throttle.waiters.push_back((id, need));
        throttle.has_untold |= alarm.is_none();
        self.wake(queue);
        alarm.into_iter().for_each(|alarm| self.block(id, alarm));
        false
    }

    fn end_commands(&mut self, id: SessionId) {
        if let credit @ 1.. = mem::take(&mut self.intake.credit) {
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
            if self.has_room_for(next.cost()) { self.resume(id) } else { self.wait_for_node(id) }
        }
    }

    fn has_room_for(&self, len: u64) -> bool {
        let Room { for_publishes, alarm, .. } = self.intake.room;
        len == 0 || (alarm.is_none() && self.fits(len, for_publishes))
    }

    /// Moves ignore alarms. One frees as much as it takes, and until it is made nobody can drain the
    /// message, so a disk full of dead letters would stay full.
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

    /// If there is no room to move `len` bytes, the queue is woken once there is.
    pub(super) fn claim_room_to_move(&mut self, id: QueueId, len: usize) -> bool {
        self.effort += (len >> 12) as u32;
        if self.has_room_to_move(len as u64) {
            return true;
        }
        self.intake.starved_len = self.intake.starved_len.max(len as u64);
        if !mem::replace(&mut self.queue_mut(id).starved, true) {
            self.intake.starved.push(id);
        }
        false
    }

    pub(super) fn resume(&mut self, id: SessionId) {
        // A full queue lets a few in at a time, which is not worth a word each time.
        self.unblock_if(id, |alarm| matches!(alarm, Alarm::Disk | Alarm::Memory));
        loop {
            let Some(next) =
                self.sessions.get_mut(&id).and_then(|session| session.held.pop_front())
            else {
                self.unblock_if(id, |_| true);
                break;
            };
            if !self.try_command(id, next) {
                break;
            }
        }
        self.end_commands(id);
    }

    /// A wait for the log to catch up is too short to mention.
    fn wait_for_node(&mut self, id: SessionId) {
        self.intake.holding.push_back(id);
        let Room { largest_reserved, for_publishes, alarm, .. } = self.intake.room;
        let next = self.sessions[&id].held.front();
        let too_big = next.is_some_and(|next| next.cost() > largest_reserved.max(for_publishes));
        alarm
            .or(too_big.then_some(Alarm::Disk))
            .into_iter()
            .for_each(|alarm| self.block(id, alarm));
    }

    pub(super) fn block(&mut self, id: SessionId, alarm: Alarm) {
        let session = self.sessions.get_mut(&id).expect("it holds commands");
        if session.blocked.replace(alarm) != Some(alarm) {
            self.outbox.send(id, 0, Event::Blocked(alarm));
        }
        if matches!(session.held.back(), Some(Command::Disconnect)) {
            self.disconnect(id);
        }
    }

    fn unblock_if(&mut self, id: SessionId, is_over: impl FnOnce(&mut Alarm) -> bool) {
        if self.sessions.get_mut(&id).and_then(|session| session.blocked.take_if(is_over)).is_some()
        {
            self.outbox.send(id, 0, Event::Unblocked);
        }
    }
}

/// Whether a command may be carried out before those that are held.
fn may_pass(command: &Command, held: &VecDeque<Command>, blocked: Option<Alarm>) -> bool {
    match command {
        // Consumers go on draining on a connection whose publishes wait.
        Command::Settle(_) | Command::Drained(_) => true,
        // What a lost client left waiting was never confirmed, and an alarm may last.
        Command::Disconnect => blocked.is_some(),
        // Replies keep their order, so it can pass only publishes.
        Command::Call(_, call) if matches!(**call, Call::Get { .. }) => {
            blocked.is_some() && !held.iter().any(|held| matches!(held, Command::Call(..)))
        }
        _ => false,
    }
}
