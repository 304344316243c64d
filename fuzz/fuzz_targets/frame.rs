//! Whatever decodes as a frame, method, content header or properties survives being sent on.

#![no_main]

use libfuzzer_sys::fuzz_target;
use warren_wire::{ContentHeader, Frame, FrameKind, Method, Properties, put_content, put_method};

const FRAME_MAX: usize = 4096;

fuzz_target!(|input: &[u8]| {
    // Bare payloads too, so that the fuzzer reaches them without first getting a frame right.
    check_method(input);
    check_header(input);

    let mut rest = input;
    while let Ok(Some(frame)) = Frame::parse(rest, FRAME_MAX) {
        let len = frame.encoded_len();
        assert!(frame.payload.len() <= FRAME_MAX);
        assert_eq!(Frame::parse(&rest[..len - 1], FRAME_MAX), Ok(None));
        match frame.kind {
            FrameKind::Method => check_method(frame.payload),
            FrameKind::Header => check_header(frame.payload),
            FrameKind::Body | FrameKind::Heartbeat => {}
        }
        rest = &rest[len..];
    }
});

fn check_method(payload: &[u8]) {
    let Ok(method) = Method::decode(payload) else { return };
    let mut encoded = Vec::new();
    put_method(&mut encoded, 1, &method);
    assert_eq!(Method::decode(first_payload(&encoded)), Ok(method));
}

fn check_header(payload: &[u8]) {
    let Ok(header) = ContentHeader::decode(payload) else { return };
    let Ok(properties) = Properties::decode(header.properties) else { return };
    let mut encoded = Vec::new();
    put_content(&mut encoded, 1, &properties.encode(), b"body", FRAME_MAX);

    let again = ContentHeader::decode(first_payload(&encoded)).unwrap();
    assert_eq!(again.body_size, 4);
    assert_eq!(Properties::decode(again.properties), Ok(properties));
}

fn first_payload(frames: &[u8]) -> &[u8] {
    Frame::parse(frames, usize::MAX).unwrap().unwrap().payload
}
