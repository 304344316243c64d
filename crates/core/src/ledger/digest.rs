//! The ledger in a form that is the same on every node, for comparing replicas.

use std::io::{self, Write};

use serde::Serialize;

use super::{Lane, Ledger, Queue};

impl Ledger {
    /// Leaves out the index, and whatever depends on the order in which a map was filled.
    pub fn write_canonical(&self, out: &mut impl Write) -> io::Result<()> {
        let Self {
            batch,
            address,
            time,
            next_queue,
            users,
            access_keys,
            has_had_user,
            is_clustered,
            vhosts,
            parameters,
            sessions,
            queues,
            drops,
            churn: _,
        } = self;
        put(out, &(batch, address, time, next_queue, has_had_user, is_clustered))?;
        put(out, &(users, access_keys, vhosts, parameters, sessions, drops))?;
        let mut queues = Vec::from_iter(queues);
        queues.sort_unstable_by_key(|(id, _)| **id);
        for (id, queue) in queues {
            put(out, &(id, Queue { lanes: Vec::new(), ..queue.clone() }))?;
            for lane in &queue.lanes {
                let mut bare = Lane { index: Default::default(), ..lane.clone() };
                let sets = [&mut bare.live, &mut bare.held, &mut bare.redriving, &mut bare.unseen];
                let sets = sets.map(|set| Vec::from_iter(std::mem::take(set).runs()));
                put(out, &(bare, sets))?;
            }
        }
        Ok(())
    }
}

fn put(out: &mut impl Write, value: &impl Serialize) -> io::Result<()> {
    postcard::to_io(value, out).map(drop).map_err(io::Error::other)
}
