//! The first bytes of a checkpoint and of a backup: what it is, and in which format.

/// The version of everything in a data folder, and of a backup.
pub const FORMAT_VERSION: u32 = 1;

pub(crate) const LEN: usize = 16;

/// Eight bytes of magic, the version, and a checksum of both, which tells a newer version from a
/// damaged one.
pub(crate) fn encode(magic: &[u8; 8]) -> [u8; LEN] {
    with_version(magic, FORMAT_VERSION)
}

pub(crate) fn version(bytes: &[u8; LEN], magic: &[u8; 8]) -> Option<u32> {
    let version = u32::from_le_bytes([bytes[8], bytes[9], bytes[10], bytes[11]]);
    (*bytes == with_version(magic, version)).then_some(version)
}

fn with_version(magic: &[u8; 8], version: u32) -> [u8; LEN] {
    let mut bytes = [0; LEN];
    bytes[..8].copy_from_slice(magic);
    bytes[8..12].copy_from_slice(&version.to_le_bytes());
    let checksum = crc32fast::hash(&bytes[..12]);
    bytes[12..].copy_from_slice(&checksum.to_le_bytes());
    bytes
}
