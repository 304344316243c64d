//! The primitive types that methods, properties and tables are made of.
//!
//! Inlining is forced throughout: left to itself, the compiler makes a call for each field.

/// Why some bytes are not valid AMQP.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it ends in the middle of a field")]
    Truncated,
    #[error("it has bytes after its last field")]
    TrailingBytes,
    #[error("a name is not UTF-8")]
    NotUtf8,
    #[error("unknown field type {0:#04x}")]
    UnknownFieldType(u8),
    #[error("tables and arrays are nested more than {} deep", crate::MAX_NESTING)]
    TooDeep,
    #[error("unknown method {1} of class {0}")]
    UnknownMethod(u16, u16),
}

pub(crate) struct Reader<'a> {
    rest: &'a [u8],
    /// The unread bits of the current octet, below a marker bit; 1 when there are none.
    bits: u16,
}

impl<'a> Reader<'a> {
    #[inline(always)]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, bits: 1 }
    }

    #[inline(always)]
    pub fn read<T: Field<'a>>(&mut self) -> Result<T, Malformed> {
        T::read(self)
    }

    #[inline(always)]
    fn take(&mut self, len: usize) -> Result<&'a [u8], Malformed> {
        self.bits = 1;
        self.rest.split_off(..len).ok_or(Malformed::Truncated)
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Result<[u8; N], Malformed> {
        let (array, rest) = self.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        (self.rest, self.bits) = (rest, 1);
        Ok(*array)
    }

    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline(always)]
    pub fn finish(self) -> Result<(), Malformed> {
        if self.rest.is_empty() { Ok(()) } else { Err(Malformed::TrailingBytes) }
    }
}

pub(crate) struct Writer<'b> {
    out: &'b mut Vec<u8>,
    /// The place of the next bit in the last octet; 0 when that octet takes no more.
    next_bit: u8,
}

impl<'b> Writer<'b> {
    #[inline(always)]
    pub fn new(out: &'b mut Vec<u8>) -> Self {
        Self { out, next_bit: 0 }
    }

    #[inline(always)]
    pub fn write<'a, T: Field<'a>>(&mut self, field: T) -> &mut Self {
        field.write(self);
        self
    }

    #[inline(always)]
    fn put(&mut self, bytes: &[u8]) {
        self.next_bit = 0;
        self.out.extend_from_slice(bytes);
    }
}

pub(crate) trait Field<'a>: Copy {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed>;
    fn write(self, writer: &mut Writer);
}

macro_rules! big_endian_fields {
    ($($number:ty),*) => {$(
        impl Field<'_> for $number {
            #[inline(always)]
            fn read(reader: &mut Reader) -> Result<Self, Malformed> {
                reader.array().map(Self::from_be_bytes)
            }

            #[inline(always)]
            fn write(self, writer: &mut Writer) {
                writer.put(&self.to_be_bytes());
            }
        }
    )*};
}

big_endian_fields!(u8, i8, u16, i16, u32, i32, u64, i64, f32, f64);

/// Consecutive bits share an octet, lowest first.
impl Field<'_> for bool {
    #[inline(always)]
    fn read(reader: &mut Reader) -> Result<Self, Malformed> {
        if reader.bits == 1 {
            reader.bits = 0x100 | u16::from(reader.read::<u8>()?);
        }
        let bit = reader.bits & 1 == 1;
        reader.bits >>= 1;
        Ok(bit)
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer) {
        match (writer.next_bit, writer.out.last_mut()) {
            (bit @ 1.., Some(octet)) => {
                *octet |= if self { bit } else { 0 };
                writer.next_bit <<= 1;
            }
            _ => {
                writer.out.push(self.into());
                writer.next_bit = 2;
            }
        }
    }
}

/// A short string of any bytes. One of more than 255 is cut when written.
impl<'a> Field<'a> for &'a [u8] {
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let len = reader.read::<u8>()?;
        reader.take(len.into())
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer) {
        let len = u8::try_from(self.len()).unwrap_or(u8::MAX);
        writer.write(len).put(&self[..len.into()]);
    }
}

/// A short string of text. One of more than 255 bytes is cut, between characters, when written.
impl<'a> Field<'a> for &'a str {
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        str::from_utf8(reader.read()?).map_err(|_| Malformed::NotUtf8)
    }

    fn write(self, writer: &mut Writer) {
        writer.write(&self.as_bytes()[..self.floor_char_boundary(u8::MAX.into())]);
    }
}

/// Bytes behind a 32-bit length.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct LongString<'a>(pub &'a [u8]);

impl<'a> Field<'a> for LongString<'a> {
    #[inline(always)]
    fn read(reader: &mut Reader<'a>) -> Result<Self, Malformed> {
        let len = reader.read::<u32>()?;
        reader.take(len as usize).map(Self)
    }

    #[inline(always)]
    fn write(self, writer: &mut Writer) {
        writer.write(self.0.len() as u32).put(self.0);
    }
}
