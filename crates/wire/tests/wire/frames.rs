use proptest::collection::vec;
use proptest::prelude::*;
use warren_wire::{
    BASIC_CLASS, ContentHeader, Frame, FrameError, FrameKind, Malformed, Method, put_content,
    put_heartbeat, put_method,
};

use crate::hex;

#[test]
fn frames_are_laid_out_as_the_specification_says() {
    let mut out = Vec::new();
    put_heartbeat(&mut out);
    put_method(&mut out, 0x0102, &Method::TxSelect);
    put_content(&mut out, 3, &[0, 0], b"hi", 4096);

    let expected = [
        "08 0000 00000000 ce",
        "01 0102 00000004 005a 000a ce",
        "02 0003 0000000e 003c 0000 0000000000000002 0000 ce",
        "03 0003 00000002 6869 ce",
    ];
    assert_eq!(out, hex(&expected.concat()));
}

#[test]
fn frame_cut_at_any_byte_is_awaited() {
    let bytes = hex("03 0003 00000002 6869 ce");
    for len in 0..bytes.len() {
        assert_eq!(Frame::parse(&bytes[..len], 4096), Ok(None));
    }
    let frame = Frame { kind: FrameKind::Body, channel: 3, payload: b"hi" };
    assert_eq!(Frame::parse(&bytes, 4096), Ok(Some(frame)));
}

#[test]
fn bad_type_or_size_is_refused_before_the_payload_arrives() {
    assert_eq!(Frame::parse(&hex("04 0000 00000001"), 4096), Err(FrameError::UnknownKind(4)));
    assert_eq!(Frame::parse(&hex("03 0001 00001000"), 4096), Ok(None));
    let too_large = FrameError::TooLarge { size: 4097, limit: 4096 };
    assert_eq!(Frame::parse(&hex("03 0001 00001001"), 4096), Err(too_large));
}

#[test]
fn wrong_end_mark_is_refused() {
    assert_eq!(Frame::parse(&hex("08 0000 00000000 00"), 4096), Err(FrameError::BadEnd(0)));
}

#[test]
fn content_header_cut_before_its_properties_is_refused() {
    let bytes = hex("003c 0000 0000000000000002");
    for len in 0..bytes.len() {
        assert_eq!(ContentHeader::decode(&bytes[..len]), Err(Malformed::Truncated));
    }
}

proptest! {
    #[test]
    fn body_is_split_into_frames_that_fit_and_rejoin(
        body in vec(any::<u8>(), 0..300),
        channel: u16,
        frame_max in 32..128usize,
    ) {
        let mut out = Vec::new();
        put_content(&mut out, channel, &[0, 0], &body, frame_max);

        let (mut rest, mut payloads) = (&out[..], Vec::new());
        while let Some(frame) = Frame::parse(rest, frame_max)? {
            prop_assert!(frame.encoded_len() <= frame_max && !frame.payload.is_empty());
            prop_assert_eq!(frame.channel, channel);
            payloads.push(frame.payload);
            rest = &rest[frame.encoded_len()..];
        }
        let header =
            ContentHeader { class: BASIC_CLASS, body_size: body.len() as u64, properties: &[0, 0] };
        prop_assert_eq!(ContentHeader::decode(payloads[0]), Ok(header));
        prop_assert_eq!(payloads[1..].concat(), body);
    }
}
