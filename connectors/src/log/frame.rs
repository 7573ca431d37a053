//! A frame: a header, and whole lines that were received at one time.

use tidewheel_dataflow::EventTime;

/// No UTF-8 text holds these bytes, so a search finds the frames after a damaged one.
pub(super) const MAGIC: [u8; 4] = *b"\xfftw\xfe";
pub(super) const HEADER_BYTES: usize = 28;

pub(super) struct Header {
    checksum: u32,
    pub length: u32,
    pub received: EventTime,
    /// The place up to which the log was durable before this was written.
    pub synced: u64,
}

impl Header {
    pub fn new(parts: &[&[u8]], received: EventTime, synced: u64) -> Self {
        let length =
            parts.iter().map(|part| part.len()).sum::<usize>().try_into().expect("a line is below 4 GB");
        let mut header = Self { checksum: 0, length, received, synced };
        header.checksum = header.checksum_with(parts);
        header
    }

    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let (checksum, rest) = bytes.strip_prefix(&MAGIC)?.split_first_chunk()?;
        let (length, rest) = rest.split_first_chunk()?;
        let (received, rest) = rest.split_first_chunk()?;
        Some(Self {
            checksum: u32::from_le_bytes(*checksum),
            length: u32::from_le_bytes(*length),
            received: EventTime::from_millis(i64::from_le_bytes(*received)),
            synced: u64::from_le_bytes(*rest.first_chunk()?),
        })
    }

    /// The header at the start of `bytes`, if its frame is whole and undamaged.
    pub fn of_whole_frame(bytes: &[u8]) -> Option<Self> {
        let fits = |header: &Self| {
            bytes[HEADER_BYTES..].get(..header.length as usize).is_some_and(|it| header.fits(it))
        };
        Self::parse(bytes).filter(fits)
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let Self { checksum, length, received, synced } = self;
        [
            &MAGIC[..],
            &checksum.to_le_bytes(),
            &length.to_le_bytes(),
            &received.millis().to_le_bytes(),
            &synced.to_le_bytes(),
        ]
        .concat()
    }

    pub fn fits(&self, lines: &[u8]) -> bool {
        self.checksum_with(&[lines]) == self.checksum
    }

    fn checksum_with(&self, parts: &[&[u8]]) -> u32 {
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&self.to_bytes()[MAGIC.len() + size_of::<u32>()..]);
        parts.iter().for_each(|part| hasher.update(part));
        hasher.finalize()
    }
}
