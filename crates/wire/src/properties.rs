//! The properties of a message.

use crate::codec::{Reader, Writer};
use crate::{Malformed, Table};

/// Each line is `flag name: type`, in the order of the wire.
macro_rules! properties {
    ($($flag:literal $name:ident: $type:ty,)*) => {
        #[derive(Debug, Clone, Copy, Default, PartialEq)]
        pub struct Properties<'a> {
            $(pub $name: Option<$type>,)*
        }

        impl<'a> Properties<'a> {
            #[inline]
            pub fn decode(bytes: &'a [u8]) -> Result<Self, Malformed> {
                let mut reader = Reader::new(bytes);
                let flags: u16 = reader.read()?;
                let properties = Self {
                    $($name: if flags & $flag == 0 { None } else { Some(reader.read()?) },)*
                };
                reader.finish().map(|()| properties)
            }

            pub fn encode(&self) -> Vec<u8> {
                // Room for the usual ones, so that it need not grow.
                let mut bytes = Vec::with_capacity(96 + self.headers.map_or(0, |it| it.as_bytes().len()));
                let mut writer = Writer::new(&mut bytes);
                writer.write::<u16>($(self.$name.map_or(0, |_| $flag))|*);
                $(if let Some(value) = self.$name {
                    writer.write(value);
                })*
                bytes
            }
        }
    };
}

properties! {
    0x8000 content_type: &'a [u8],
    0x4000 content_encoding: &'a [u8],
    0x2000 headers: Table<'a>,
    0x1000 delivery_mode: u8,
    0x0800 priority: u8,
    0x0400 correlation_id: &'a [u8],
    0x0200 reply_to: &'a [u8],
    0x0100 expiration: &'a [u8],
    0x0080 message_id: &'a [u8],
    0x0040 timestamp: u64,
    0x0020 kind: &'a [u8],
    0x0010 user_id: &'a [u8],
    0x0008 app_id: &'a [u8],
    0x0004 cluster_id: &'a [u8],
}
