use proptest::collection::vec;
use proptest::prelude::*;
use warren_wire::{ArrayBuf, MAX_NESTING, Malformed, Table, TableBuf, Value};

use crate::hex;

/// A value that owns its contents, to compare decoded tables with.
#[derive(Debug, Clone, PartialEq)]
enum Tree {
    Scalar(Value<'static>),
    String(Vec<u8>),
    Array(Vec<Tree>),
    Table(Entries),
}

type Entries = Vec<(Vec<u8>, Tree)>;

impl Tree {
    fn read(value: Value) -> Self {
        match value {
            Value::String(bytes) => Self::String(bytes.to_vec()),
            Value::Array(array) => Self::Array(array.iter().map(Self::read).collect()),
            Value::Table(table) => Self::Table(read_entries(table)),
            Value::Bool(value) => Self::Scalar(Value::Bool(value)),
            Value::I64(value) => Self::Scalar(Value::I64(value)),
            Value::U16(value) => Self::Scalar(Value::U16(value)),
            Value::Void => Self::Scalar(Value::Void),
            other => panic!("{other:?} was never written"),
        }
    }

    fn write(&self, key: &[u8], table: &mut TableBuf) {
        match self {
            Self::Scalar(value) => table.push(key, *value),
            Self::String(bytes) => table.push(key, Value::String(bytes)),
            Self::Table(entries) => table.push(key, Value::Table(build(entries).as_table())),
            Self::Array(items) => {
                let mut written = TableBuf::default();
                items.iter().for_each(|item| item.write(b"", &mut written));
                let array: ArrayBuf = written.as_table().iter().map(|(_, item)| item).collect();
                table.push(key, Value::Array(array.as_array()));
            }
        }
    }
}

fn read_entries(table: Table) -> Entries {
    table.iter().map(|(key, value)| (key.to_vec(), Tree::read(value))).collect()
}

fn build(entries: &Entries) -> TableBuf {
    let mut table = TableBuf::default();
    entries.iter().for_each(|(key, tree)| tree.write(key, &mut table));
    table
}

fn any_entries() -> impl Strategy<Value = Entries> {
    let bytes = || vec(any::<u8>(), 0..8);
    let scalar = prop_oneof![
        any::<bool>().prop_map(Value::Bool),
        any::<i64>().prop_map(Value::I64),
        any::<u16>().prop_map(Value::U16),
        Just(Value::Void),
    ];
    let leaf = prop_oneof![scalar.prop_map(Tree::Scalar), bytes().prop_map(Tree::String)];
    let tree = leaf.prop_recursive(4, 32, 4, move |tree| {
        prop_oneof![
            vec(tree.clone(), 0..4).prop_map(Tree::Array),
            vec((bytes(), tree), 0..4).prop_map(Tree::Table),
        ]
    });
    vec((bytes(), tree), 0..6)
}

pub fn any_table() -> impl Strategy<Value = TableBuf> {
    any_entries().prop_map(|entries| build(&entries))
}

/// A table that is `depth` deep, counting itself, with containers of type `tag` inside.
fn nested(tag: u8, depth: usize) -> Vec<u8> {
    let key: &[u8] = if tag == b'F' { &[0] } else { &[] };
    let mut bytes = vec![0];
    for inner in (0..depth - 1).rev() {
        bytes.push(tag);
        bytes.extend(((inner * (key.len() + 5)) as u32).to_be_bytes());
        if inner > 0 {
            bytes.extend(key);
        }
    }
    bytes
}

#[test]
fn every_field_type_has_the_bytes_of_rabbitmqs_errata() {
    let array = ArrayBuf::from_iter([Value::U8(1), Value::Void]);
    let table = TableBuf::default().with("k", Value::Void);
    for (tag, bytes, value) in [
        (b't', "01", Value::Bool(true)),
        (b'b', "fe", Value::I8(-2)),
        (b'B', "fe", Value::U8(254)),
        (b's', "fffe", Value::I16(-2)),
        (b'u', "fffe", Value::U16(65534)),
        (b'I', "fffffffe", Value::I32(-2)),
        (b'i', "fffffffe", Value::U32(u32::MAX - 1)),
        (b'l', "fffffffffffffffe", Value::I64(-2)),
        (b'f', "3fc00000", Value::F32(1.5)),
        (b'd', "3ff8000000000000", Value::F64(1.5)),
        (b'D', "02 0000013a", Value::Decimal { scale: 2, digits: 314 }),
        (b'T', "0000000000000007", Value::Timestamp(7)),
        (b'S', "00000002 6869", Value::text("hi")),
        (b'x', "00000001 ff", Value::Bytes(b"\xff")),
        (b'A', "00000003 4201 56", Value::Array(array.as_array())),
        (b'F', "00000003 016b 56", Value::Table(table.as_table())),
        (b'V', "", Value::Void),
    ] {
        let entry = [vec![1, b'k', tag], hex(bytes)].concat();
        assert_eq!(Table::decode(&entry).unwrap().get("k"), Some(value));
        assert_eq!(TableBuf::default().with("k", value).as_table().as_bytes(), entry);
        for len in 1..entry.len() {
            assert_eq!(Table::decode(&entry[..len]), Err(Malformed::Truncated), "{value:?}");
        }
    }
}

#[test]
fn unknown_field_type_is_found_inside_a_nested_value() {
    assert_eq!(Table::decode(b"\x01kA\0\0\0\x01?"), Err(Malformed::UnknownFieldType(b'?')));
}

#[test]
fn nesting_stops_at_the_limit_without_exhausting_the_stack() {
    for tag in [b'F', b'A'] {
        assert!(Table::decode(&nested(tag, MAX_NESTING)).is_ok());
        assert_eq!(Table::decode(&nested(tag, MAX_NESTING + 1)), Err(Malformed::TooDeep));
        assert_eq!(Table::decode(&nested(tag, 1_000_000)), Err(Malformed::TooDeep));
    }
}

#[test]
fn first_of_a_repeated_key_counts_and_all_are_removed() {
    // `L` and a boolean of 2 would be written differently if they were decoded and encoded.
    let kept = b"\x01bL\0\0\0\0\0\0\0\x05\x01ct\x02";
    let bytes = [b"\x01aB\x01", &kept[..], b"\x01aB\x02"].concat();
    let table = Table::decode(&bytes).unwrap();

    assert_eq!(table.get("a"), Some(Value::U8(1)));
    assert_eq!(table.get("b"), Some(Value::I64(5)));
    assert_eq!(table.without(&["a"]).as_table().as_bytes(), kept);
}

#[test]
fn equal_values_of_different_widths_are_equal_once_widened() {
    assert_eq!(Value::U8(7).widened(), Value::I32(7).widened());
    assert_eq!(Value::F32(1.5).widened(), Value::F64(1.5).widened());
    assert_ne!(Value::I8(-1).widened(), Value::U8(255).widened());
}

proptest! {
    #[test]
    fn nested_tables_round_trip(entries in any_entries()) {
        let built = build(&entries);
        prop_assert_eq!(read_entries(Table::decode(built.as_table().as_bytes())?), entries);
    }

    #[test]
    fn table_cut_at_any_byte_is_refused_or_a_shorter_table(entries in any_entries()) {
        let built = build(&entries);
        let bytes = built.as_table().as_bytes();
        let mut whole_entries = 0;
        for len in 0..bytes.len() {
            match Table::decode(&bytes[..len]) {
                Ok(table) => {
                    prop_assert_eq!(read_entries(table), &entries[..whole_entries]);
                    whole_entries += 1;
                }
                Err(error) => prop_assert_eq!(error, Malformed::Truncated),
            }
        }
        prop_assert_eq!(whole_entries, entries.len());
    }
}
