use proptest::collection::vec;
use proptest::option;
use proptest::prelude::*;
use warren_wire::{Malformed, Properties, Table};

use crate::{hex, tables};

/// Every property at once, as pika encodes them.
const ALL: &str = "fffc 0161 0162 00000004016b7401 02 03 0163 0164 0165 0166 \
                   0000000000000004 0167 0168 0169 016a";

#[test]
fn every_property_has_the_bytes_that_pika_gives_it() {
    let properties = Properties {
        content_type: Some(b"a"),
        content_encoding: Some(b"b"),
        headers: Some(Table::decode(b"\x01kt\x01").unwrap()),
        delivery_mode: Some(2),
        priority: Some(3),
        correlation_id: Some(b"c"),
        reply_to: Some(b"d"),
        expiration: Some(b"e"),
        message_id: Some(b"f"),
        timestamp: Some(4),
        kind: Some(b"g"),
        user_id: Some(b"h"),
        app_id: Some(b"i"),
        cluster_id: Some(b"j"),
    };
    assert_eq!(Properties::decode(&hex(ALL)), Ok(properties));
    assert_eq!(properties.encode(), hex(ALL));
    assert_eq!(Properties::default().encode(), [0, 0]);
}

#[test]
fn properties_are_refused_when_cut_at_any_byte_or_overlong() {
    let mut bytes = hex(ALL);
    for len in 0..bytes.len() {
        assert_eq!(Properties::decode(&bytes[..len]), Err(Malformed::Truncated));
    }
    bytes.push(0);
    assert_eq!(Properties::decode(&bytes), Err(Malformed::TrailingBytes));
}

proptest! {
    #[test]
    fn any_choice_of_properties_round_trips(
        strings in vec(option::of(vec(any::<u8>(), 0..=255)), 10),
        headers in option::of(tables::any_table()),
        delivery_mode: Option<u8>,
        priority: Option<u8>,
        timestamp: Option<u64>,
    ) {
        let string = |index: usize| strings[index].as_deref();
        let properties = Properties {
            content_type: string(0),
            content_encoding: string(1),
            headers: headers.as_ref().map(|table| table.as_table()),
            delivery_mode,
            priority,
            correlation_id: string(2),
            reply_to: string(3),
            expiration: string(4),
            message_id: string(5),
            timestamp,
            kind: string(6),
            user_id: string(7),
            app_id: string(8),
            cluster_id: string(9),
        };
        let bytes = properties.encode();
        prop_assert_eq!(Properties::decode(&bytes), Ok(properties));
    }
}
