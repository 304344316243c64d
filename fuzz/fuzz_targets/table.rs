//! A table that decodes can be walked to its last byte, rebuilt and edited without loss.

#![no_main]

use libfuzzer_sys::fuzz_target;
use warren_wire::{ArrayBuf, MAX_NESTING, Table, TableBuf, Value};

fuzz_target!(|input: &[u8]| {
    let Ok(table) = Table::decode(input) else { return };

    // A few values have two spellings, of one length, so only a second rebuild is identical.
    let rebuilt: TableBuf = table.iter().collect();
    let decoded = Table::decode(rebuilt.as_table().as_bytes()).unwrap();
    assert_eq!(decoded.as_bytes().len(), input.len());
    assert_eq!(decoded.iter().collect::<TableBuf>(), rebuilt);

    assert!(depth(Value::Table(table)) <= MAX_NESTING);

    assert_eq!(table.without(&[]).as_table(), table);
    let without: TableBuf = table.without(&["a"]).as_table().iter().collect();
    assert_eq!(without, table.iter().filter(|(key, _)| key != b"a").collect());
});

/// Also checks that no iterator gives up early, which would hide entries.
fn depth(value: Value) -> usize {
    let deepest_child = match value {
        Value::Table(table) => {
            assert_same_length(value, Value::Table(TableBuf::from_iter(table.iter()).as_table()));
            table.iter().map(|(_, child)| depth(child)).max()
        }
        Value::Array(array) => {
            assert_same_length(value, Value::Array(ArrayBuf::from_iter(array.iter()).as_array()));
            array.iter().map(depth).max()
        }
        _ => return 0,
    };
    1 + deepest_child.unwrap_or(0)
}

fn assert_same_length(original: Value, rebuilt: Value) {
    let length = |value| TableBuf::default().with("", value).as_table().as_bytes().len();
    assert_eq!(length(original), length(rebuilt));
}
