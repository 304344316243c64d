//! What a worker says of a delivery that it holds, by a publish to `amq.warren.delivery`.

use bytes::Bytes;
use warren_core::{Call, ChannelId, Command, Message, Outcome, Report, parse_delay};
use warren_wire::{MethodId, Refusal, ReplyCode, Table, Value};

use super::channel::Mode;
use super::{Awaited, Connection, Then};

pub(super) const DELIVERY_EXCHANGE: &str = "amq.warren.delivery";

const LONGEST_ERROR: usize = 4 << 10;

impl Connection {
    /// It takes effect at once, even in a transaction.
    pub(super) fn report(&mut self, id: ChannelId, message: &Message) -> Result<(), Refusal> {
        let (channel, key) = (self.channel(id), String::from_utf8_lossy(message.routing_key));
        let tag = key.parse().ok().filter(|tag| (1..=channel.last_tag).contains(tag));
        let tag = tag.ok_or_else(|| {
            ReplyCode::PreconditionFailed.because(format!(
                "unknown delivery tag '{key}' in the routing key for exchange '{DELIVERY_EXCHANGE}'"
            ))
        })?;
        let report = read_report(message.headers())?;
        // A renewal from a timer may well come just after the ack.
        if let Some(lease) = channel.unacked.get(tag) {
            self.commands.push(Command::Settle(lease.settle(id, Outcome::Report(report.into()))));
        }
        self.confirm_report(id);
        Ok(())
    }

    fn confirm_report(&mut self, id: ChannelId) {
        let Mode::Confirming { published, confirmed } = &mut self.channel(id).mode else { return };
        let number = *published;
        *published += 1;
        // Confirms go in order. With none before it, it need not wait out an alarm.
        if number == *confirmed {
            return self.confirm(id, 1, true);
        }
        match self.awaited.back_mut() {
            // Renewals behind a publish that waits must not use up the connection's calls.
            Some(Awaited { channel, then: Then::Confirm(numbers), .. })
                if (*channel, numbers.end) == (id, number) =>
            {
                numbers.end += 1
            }
            _ => self.call(
                id,
                Some(MethodId::BasicPublish),
                Call::Ping,
                Then::Confirm(number..number + 1),
            ),
        }
    }
}

fn read_report(headers: Table) -> Result<Report, Refusal> {
    let given = |name: &str| headers.get(name).filter(|value| *value != Value::Void);
    let millis = |name: &str| given(name).map(|it| parse_delay(name.as_bytes(), it)).transpose();
    let error = given("x-error").map(|value| {
        let text = value.to_string();
        Bytes::copy_from_slice(&text.as_bytes()[..text.floor_char_boundary(LONGEST_ERROR)])
    });
    Ok(Report {
        lease: millis("x-visibility-timeout")?,
        retry_delay: millis("x-retry-delay")?,
        error,
    })
}
