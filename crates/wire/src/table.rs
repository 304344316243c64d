//! Field tables and arrays, kept as the bytes that they came in.

use std::{fmt, iter};

use serde::{Deserialize, Serialize};

use crate::codec::{Field, Reader, Writer};
use crate::{LongString, Malformed};

/// How deep tables and arrays may nest. Real headers stop near five.
pub const MAX_NESTING: usize = 64;

/// Each line is `tag Variant(type) "RabbitMQ's name for the type"`.
macro_rules! values {
    ($($tag:literal $variant:ident($type:ty) $name:literal,)*) => {
        #[derive(Debug, Clone, Copy, PartialEq)]
        pub enum Value<'a> {
            $($variant($type),)*
            Bool(bool),
            Decimal { scale: u8, digits: u32 },
            String(&'a [u8]),
            Bytes(&'a [u8]),
            Array(Array<'a>),
            Table(Table<'a>),
            Void,
        }

        /// Nested tables and arrays are not checked here: [`Value::check`] does that, once.
        impl<'a> Field<'a> for Value<'a> {
            fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
                Ok(match reader.read::<u8>()? {
                    $($tag => Self::$variant(reader.read()?),)*
                    b'L' => Self::I64(reader.read()?),
                    b't' => Self::Bool(reader.read::<u8>()? != 0),
                    b'D' => Self::Decimal { scale: reader.read()?, digits: reader.read()? },
                    b'S' => Self::String(reader.read::<LongString>()?.0),
                    b'x' => Self::Bytes(reader.read::<LongString>()?.0),
                    b'A' => Self::Array(Array(reader.read::<LongString>()?.0)),
                    b'F' => Self::Table(Table(reader.read::<LongString>()?.0)),
                    b'V' => Self::Void,
                    other => return Err(Malformed::UnknownFieldType(other)),
                })
            }

            fn write(self, writer: &mut Writer) {
                match self {
                    $(Self::$variant(value) => writer.write($tag).write(value),)*
                    Self::Bool(value) => writer.write(b't').write(u8::from(value)),
                    Self::Decimal { scale, digits } => writer.write(b'D').write(scale).write(digits),
                    Self::String(bytes) => writer.write(b'S').write(LongString(bytes)),
                    Self::Bytes(bytes) => writer.write(b'x').write(LongString(bytes)),
                    Self::Array(array) => writer.write(b'A').write(LongString(array.0)),
                    Self::Table(table) => writer.write(b'F').write(table),
                    Self::Void => writer.write(b'V'),
                };
            }
        }

        impl Value<'_> {
            /// The type as RabbitMQ's error texts name it.
            pub fn type_name(&self) -> &'static str {
                match self {
                    $(Self::$variant(_) => $name,)*
                    Self::Bool(_) => "bool",
                    Self::Decimal { .. } => "decimal",
                    Self::String(_) => "longstr",
                    Self::Bytes(_) => "binary",
                    Self::Array(_) => "array",
                    Self::Table(_) => "table",
                    Self::Void => "void",
                }
            }
        }

        impl fmt::Display for Value<'_> {
            fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
                match self {
                    $(Self::$variant(value) => value.fmt(f),)*
                    Self::Bool(value) => value.fmt(f),
                    Self::Decimal { scale, digits } => write!(f, "{digits}e-{scale}"),
                    Self::String(bytes) | Self::Bytes(bytes) => String::from_utf8_lossy(bytes).fmt(f),
                    Self::Array(array) => write!(f, "{array:?}"),
                    Self::Table(table) => write!(f, "{table:?}"),
                    Self::Void => f.write_str("undefined"),
                }
            }
        }
    };
}

values! {
    b'b' I8(i8) "byte",
    b'B' U8(u8) "unsignedbyte",
    b's' I16(i16) "short",
    b'u' U16(u16) "unsignedshort",
    b'I' I32(i32) "signedint",
    b'i' U32(u32) "unsignedint",
    b'l' I64(i64) "long",
    b'f' F32(f32) "float",
    b'd' F64(f64) "double",
    b'T' Timestamp(u64) "timestamp",
}

impl<'a> Value<'a> {
    pub fn text(text: &'a str) -> Self {
        Self::String(text.as_bytes())
    }

    /// The value of an integer of any width: clients choose the width as they please.
    pub fn as_integer(&self) -> Option<i64> {
        Some(match *self {
            Self::I8(value) => value.into(),
            Self::U8(value) => value.into(),
            Self::I16(value) => value.into(),
            Self::U16(value) => value.into(),
            Self::I32(value) => value.into(),
            Self::U32(value) => value.into(),
            Self::I64(value) => value,
            _ => return None,
        })
    }

    /// JavaScript's clients send a large whole number as a float.
    pub fn as_number(&self) -> Option<f64> {
        match *self {
            Self::F32(value) => Some(value.into()),
            Self::F64(value) => Some(value),
            _ => self.as_integer().map(|value| value as f64),
        }
    }

    pub fn as_bytes(&self) -> Option<&'a [u8]> {
        match *self {
            Self::String(bytes) => Some(bytes),
            _ => None,
        }
    }

    pub fn as_str(&self) -> Option<&'a str> {
        str::from_utf8(self.as_bytes()?).ok()
    }

    pub fn as_array(&self) -> Option<Array<'a>> {
        match *self {
            Self::Array(array) => Some(array),
            _ => None,
        }
    }

    pub fn as_table(&self) -> Option<Table<'a>> {
        match *self {
            Self::Table(table) => Some(table),
            _ => None,
        }
    }

    /// The same value in the widest type of its kind, so that equal values compare equal.
    pub fn widened(self) -> Self {
        match self {
            Self::F32(value) => Self::F64(value.into()),
            Self::Bytes(bytes) => Self::String(bytes),
            other => other.as_integer().map_or(other, Self::I64),
        }
    }

    fn check(self, depth: usize) -> Result<(), Malformed> {
        let (bytes, has_keys) = match self {
            Self::Table(table) => (table.0, true),
            Self::Array(array) => (array.0, false),
            _ => return Ok(()),
        };
        if depth >= MAX_NESTING {
            return Err(Malformed::TooDeep);
        }
        let mut reader = Reader::new(bytes);
        while !reader.rest().is_empty() {
            if has_keys {
                reader.read::<&[u8]>()?;
            }
            reader.read::<Value>()?.check(depth + 1)?;
        }
        Ok(())
    }
}

/// A well-formed field table.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Table<'a>(&'a [u8]);

impl<'a> Table<'a> {
    /// Checks the entries of a table, given without their length in front.
    pub fn decode(entries: &'a [u8]) -> Result<Self, Malformed> {
        Value::Table(Self(entries)).check(0).map(|()| Self(entries))
    }

    pub fn as_bytes(&self) -> &'a [u8] {
        self.0
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn iter(&self) -> impl Iterator<Item = (&'a [u8], Value<'a>)> + use<'a> {
        let mut reader = Reader::new(self.0);
        iter::from_fn(move || Some((reader.read().ok()?, reader.read().ok()?)))
    }

    /// The first value under `key`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Value<'a>> {
        self.iter().find(|(name, _)| *name == key.as_ref()).map(|(_, value)| value)
    }

    pub fn to_buf(&self) -> TableBuf {
        TableBuf(self.0.to_vec())
    }

    /// A copy without these keys. The other entries stay byte for byte as they were.
    pub fn without(&self, keys: &[&str]) -> TableBuf {
        let mut kept = Vec::with_capacity(self.0.len());
        let mut reader = Reader::new(self.0);
        loop {
            let entry = reader.rest();
            let (Ok(key), Ok(_)) = (reader.read::<&[u8]>(), reader.read::<Value>()) else {
                return TableBuf(kept);
            };
            if !keys.iter().any(|unwanted| unwanted.as_bytes() == key) {
                kept.extend_from_slice(&entry[..entry.len() - reader.rest().len()]);
            }
        }
    }
}

impl<'a> Field<'a> for Table<'a> {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        Self::decode(reader.read::<LongString>()?.0)
    }

    fn write(self, writer: &mut Writer) {
        writer.write(LongString(self.0));
    }
}

impl fmt::Debug for Table<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let entries = self.iter().map(|(key, value)| (String::from_utf8_lossy(key), value));
        f.debug_map().entries(entries).finish()
    }
}

/// A well-formed field array.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Array<'a>(&'a [u8]);

impl<'a> Array<'a> {
    pub fn iter(&self) -> impl Iterator<Item = Value<'a>> + use<'a> {
        let mut reader = Reader::new(self.0);
        iter::from_fn(move || reader.read().ok())
    }
}

impl fmt::Debug for Array<'_> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_list().entries(self.iter()).finish()
    }
}

/// An owned field table.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct TableBuf(Vec<u8>);

impl TableBuf {
    pub fn push(&mut self, key: impl AsRef<[u8]>, value: Value) {
        Writer::new(&mut self.0).write(key.as_ref()).write(value);
    }

    pub fn with(mut self, key: impl AsRef<[u8]>, value: Value) -> Self {
        self.push(key, value);
        self
    }

    pub fn as_table(&self) -> Table<'_> {
        Table(&self.0)
    }
}

impl<'a, K: AsRef<[u8]>> FromIterator<(K, Value<'a>)> for TableBuf {
    fn from_iter<I: IntoIterator<Item = (K, Value<'a>)>>(entries: I) -> Self {
        entries.into_iter().fold(Self::default(), |table, (key, value)| table.with(key, value))
    }
}

impl fmt::Debug for TableBuf {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.as_table().fmt(f)
    }
}

/// An owned field array.
#[derive(Clone, Default)]
pub struct ArrayBuf(Vec<u8>);

impl ArrayBuf {
    pub fn as_array(&self) -> Array<'_> {
        Array(&self.0)
    }
}

impl<'a> FromIterator<Value<'a>> for ArrayBuf {
    fn from_iter<I: IntoIterator<Item = Value<'a>>>(values: I) -> Self {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes);
        for value in values {
            writer.write(value);
        }
        Self(bytes)
    }
}
