//! Message properties that are encoded once, and patched in place for each message.

use std::ops::Range;

use warren_wire::{Properties, TableBuf, Value};

use super::workload::Workload;

pub const GROUP_HEADER: &str = "group";

/// The headers come after the property flags and their own length.
const HEADERS_START: usize = 2 + 4;

pub struct Template {
    bytes: Vec<u8>,
    /// Where each header's value is, if the workload has that header.
    delay: Option<Range<usize>>,
    key: Option<Range<usize>>,
    group: Option<Range<usize>>,
    groups: u64,
}

impl Template {
    pub fn for_each_priority(workload: &Workload) -> Vec<Self> {
        match workload.priorities {
            0 => vec![Self::new(workload, None)],
            levels => (0..levels).map(|level| Self::new(workload, Some(level))).collect(),
        }
    }

    fn new(workload: &Workload, priority: Option<u8>) -> Self {
        let mut headers = TableBuf::default();
        let mut reserve = |name, blank, len| {
            headers.push(name, blank);
            let end = HEADERS_START + headers.as_table().as_bytes().len();
            end - len..end
        };
        let delay = (!workload.longest_delay().is_zero())
            .then(|| reserve("x-opt-delivery-delay", Value::I64(0), 8));
        let key = (workload.deduplicate_ms > 0)
            .then(|| reserve("x-deduplication-header", Value::String(&[0; 16]), 16));
        let group = (workload.groups > 0).then(|| reserve(GROUP_HEADER, Value::String(&[0; 8]), 8));
        let properties = Properties {
            headers: Some(headers.as_table()).filter(|table| !table.is_empty()),
            delivery_mode: Some(if workload.persistent { 2 } else { 1 }),
            priority,
            ..Properties::default()
        };
        Self { bytes: properties.encode(), delay, key, group, groups: workload.groups.into() }
    }

    #[inline]
    pub fn filled(&mut self, serial: u64, delay_ms: u64) -> &[u8] {
        if let Some(place) = self.delay.clone() {
            self.bytes[place].copy_from_slice(&delay_ms.to_be_bytes());
        }
        if let Some(place) = self.key.clone() {
            write_hex(&mut self.bytes[place], serial);
        }
        if let Some(place) = self.group.clone() {
            write_hex(&mut self.bytes[place], serial % self.groups);
        }
        &self.bytes
    }
}

fn write_hex(digits: &mut [u8], mut number: u64) {
    for digit in digits.iter_mut().rev() {
        *digit = b"0123456789abcdef"[number as usize & 15];
        number >>= 4;
    }
}
