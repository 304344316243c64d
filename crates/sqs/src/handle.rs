//! Receipt handles, and the actions that take them: deleting, and changing visibility.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use serde::{Deserialize, Serialize};
use warren_core::{Call, Handle, Handled, LONGEST_HIDING, Millis, Pull, Reply};

use crate::batch::{Batch, Outcomes};
use crate::caller::{Caller, queue_of_url};
use crate::error::{Kind, Result, invalid, within};

#[derive(Clone, Copy)]
pub(crate) enum Wish {
    Delete,
    Hide,
}

/// It is also a whole request, with the queue in place of the id.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(crate) struct Entry {
    #[serde(default)]
    queue_url: String,
    #[serde(default)]
    id: String,
    receipt_handle: String,
    visibility_timeout: Option<i64>,
}

#[derive(Serialize)]
pub(crate) struct Done {}

/// The checksum tells a mangled handle from a stale one. It is no secret: permissions guard the queue.
pub(crate) fn encode(handle: Handle) -> String {
    let mut bytes =
        postcard::to_extend(&handle, Vec::with_capacity(32)).expect("a vector takes any length");
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    URL_SAFE_NO_PAD.encode(bytes)
}

fn decode(text: &str) -> Option<Handle> {
    let bytes = URL_SAFE_NO_PAD.decode(text).ok()?;
    let (encoded, checksum) = bytes.split_last_chunk()?;
    let handle: Handle = postcard::from_bytes(encoded).ok()?;
    (*checksum == crc32fast::hash(encoded).to_le_bytes() && handle.id.seq < u64::MAX)
        .then_some(handle)
}

pub(crate) fn visibility(seconds: Option<i64>) -> Result<Option<Millis>> {
    Ok(within("VisibilityTimeout", seconds, 0..=LONGEST_HIDING as i64 / 1000)?
        .map(|seconds| seconds * 1000))
}

impl Entry {
    fn read(&self, wish: Wish) -> Result<(Handle, Option<Millis>)> {
        let handle = decode(&self.receipt_handle)
            .ok_or_else(|| Kind::ReceiptHandleIsInvalid.because("that is not a receipt handle"))?;
        match wish {
            Wish::Delete => Ok((handle, None)),
            Wish::Hide if self.visibility_timeout.is_none() => {
                Err(Kind::MissingParameter.because("VisibilityTimeout is needed"))
            }
            Wish::Hide => Ok((handle, visibility(self.visibility_timeout)?)),
        }
    }
}

pub(crate) async fn one(caller: &mut Caller, entry: Entry, wish: Wish) -> Result<Done> {
    settle(caller, &entry.queue_url, std::slice::from_ref(&entry), wish).await?.remove(0)
}

pub(crate) async fn batch(
    caller: &mut Caller,
    batch: Batch<Entry>,
    wish: Wish,
) -> Result<Outcomes<Done>> {
    batch.check(|entry| &entry.id)?;
    let outcomes = settle(caller, &batch.queue_url, &batch.entries, wish).await?;
    Ok(batch.entries.into_iter().map(|entry| entry.id).zip(outcomes).collect())
}

async fn settle(
    caller: &mut Caller,
    url: &str,
    entries: &[Entry],
    wish: Wish,
) -> Result<Vec<Result<Done>>> {
    let read = Vec::from_iter(entries.iter().map(|entry| entry.read(wish)));
    let pull = Pull::Settle(read.iter().flatten().copied().collect());
    let Reply::Handled(handled) =
        caller.call(Call::Pull { queue: queue_of_url(url), pull }).await?
    else {
        unreachable!("handles have their own kind of reply")
    };
    let mut handled = handled.into_iter();
    let outcome =
        |read: Result<_>| match read.map(|_| handled.next().expect("each has an answer"))? {
            Handled::Done => Ok(Done {}),
            Handled::OfAnotherQueue => {
                Err(Kind::ReceiptHandleIsInvalid.because("the receipt handle is of another queue"))
            }
            Handled::NotHidden => Err(Kind::MessageNotInflight
                .because("the message is no longer in flight under this handle")),
            Handled::TooLong => {
                Err(invalid("a message stays in flight for at most 12 hours from its receive"))
            }
        };
    Ok(read.into_iter().map(outcome).collect())
}
