//! Collects a chunk's records, and keeps count of their lines.

use std::ops::Range;

use tidewheel_dataflow::push_in_place;
use tidewheel_dataflow::source::{Decoded, Parsed};

use super::count_lines;
use super::json_lines::SYNTAX_ERROR;

pub(super) struct Records<R> {
    decoded: Vec<Parsed<R>>,
    lines: u32,
    offset: usize,
    length: usize,
}

impl<R> Records<R> {
    /// Has `decode` take each run of whole records that is UTF-8, and as an `Err` each single record that is not.
    pub fn of_text(
        bytes: &[u8],
        whole_records: impl Fn(&[u8]) -> usize,
        first_record: impl Fn(&[u8]) -> usize,
        mut decode: impl FnMut(Result<&str, &[u8]>, &mut Self),
    ) -> Decoded<R> {
        let mut records = Self { decoded: Vec::new(), lines: 0, offset: 0, length: bytes.len() };
        while records.offset < bytes.len() {
            let rest = &bytes[records.offset..];
            let text = simdutf8::compat::from_utf8(rest).unwrap_or_else(|error| {
                let valid = &rest[..error.valid_up_to()];
                str::from_utf8(&valid[..whole_records(valid)]).unwrap_or_default()
            });
            decode(if text.is_empty() { Err(&rest[..first_record(rest)]) } else { Ok(text) }, &mut records);
        }
        Decoded { records: records.decoded, positions: records.lines, watermark: None }
    }

    /// Takes a record of one line, `length` bytes long.
    #[inline(always)]
    pub fn push_line(&mut self, length: usize, record: impl FnOnce() -> Result<R, String>) {
        self.make_room(length);
        let (position, extent) = (self.lines + 1, self.advance(length, 1));
        push_in_place(
            &mut self.decoded,
            #[inline(always)]
            || Parsed { position, extent, record: record() },
        );
    }

    #[inline]
    pub fn push_lines(&mut self, lines: &[u8], record: Result<R, String>) {
        self.make_room(lines.len());
        let (position, extent) = (self.lines + 1, self.skip_lines(lines));
        self.decoded.push(Parsed { position, extent, record });
    }

    /// Takes the records that `bytes` consists of, each with its length, or `None` if it is blank.
    pub fn push_recovered(
        &mut self,
        mut bytes: &[u8],
        records: impl Iterator<Item = (usize, Option<Result<R, String>>)>,
    ) {
        for (length, record) in records {
            let lines = bytes.split_off(..length).expect("the lengths add up to that of the bytes");
            match record {
                Some(record) => self.push_lines(lines, record),
                None => drop(self.skip_lines(lines)),
            }
        }
    }

    /// Removes the record that was just pushed, if it is invalid, and says whether it was.
    #[inline(always)]
    pub fn pop_invalid(&mut self) -> bool {
        let Some(invalid) = self.decoded.pop_if(|parsed| parsed.record.is_err()) else { return false };
        (self.lines, self.offset) = (invalid.position - 1, invalid.extent.start as usize);
        true
    }

    pub fn skip_lines(&mut self, lines: &[u8]) -> Range<u32> {
        self.advance(lines.len(), count_lines(lines))
    }

    /// Expects the rest of the chunk to be records of about this length.
    #[inline(always)]
    fn make_room(&mut self, length: usize) {
        if self.decoded.len() == self.decoded.capacity() {
            self.decoded.reserve((self.length - self.offset) / length.max(32) * 9 / 8 + 1);
        }
    }

    #[inline]
    fn advance(&mut self, bytes: usize, lines: u32) -> Range<u32> {
        self.lines += lines;
        self.offset += bytes;
        (self.offset - bytes) as u32..self.offset as u32
    }
}

/// Decodes `record`, or if that fails, the text that `repair` gives for it.
pub(super) fn decode_with_repair<R>(
    record: &[u8],
    repair: impl FnOnce(&[u8]) -> Option<String>,
    mut decode: impl FnMut(&str) -> Result<R, String>,
) -> Result<R, String> {
    let text = str::from_utf8(record).map_err(|_| "it is not UTF-8 text; save the file as UTF-8".to_owned());
    text.and_then(&mut decode).or_else(|error| match repair(record).map(|repaired| decode(&repaired)) {
        // A syntax error in the repaired text would describe bytes that the user never wrote.
        Some(Err(repaired_error)) if repaired_error.starts_with(SYNTAX_ERROR) => Err(error),
        repaired => repaired.unwrap_or(Err(error)),
    })
}
