//! A row as a line of tab-separated text, which both PostgreSQL and ClickHouse read.

use std::io::Write;

use tidewheel_dataflow::{EventTime, Text};

/// The years 1 to 9999, but for their last hours.
const CALENDAR_MILLIS: (i64, i64) = (-62_135_596_800_000, 253_402_207_200_000);

/// Takes the values of a row, in the order of its columns. They travel as data, never as part of a statement.
pub struct Line<'a> {
    bytes: &'a mut Vec<u8>,
    /// How many values are still to come. Those that do not are null.
    missing: usize,
    /// What stands for the character U+0000.
    nul: &'static str,
}

impl<'a> Line<'a> {
    pub(super) fn new(bytes: &'a mut Vec<u8>, columns: usize, nul: &'static str) -> Self {
        Self { bytes, missing: columns, nul }
    }

    #[inline]
    fn next(&mut self) -> &mut Vec<u8> {
        self.missing = self.missing.checked_sub(1).expect("a row has more values than its table has columns");
        self.bytes.push(b'\t');
        self.bytes
    }

    /// Text, or any value in the way that the store writes its type. PostgreSQL cannot hold U+0000, and gets U+FFFD.
    #[inline]
    pub fn text(&mut self, text: &str) -> &mut Self {
        self.escaped(text.as_bytes())
    }

    /// The same for a [`Text`].
    #[inline]
    pub fn short_text(&mut self, text: &Text) -> &mut Self {
        text.with_bytes(|bytes| self.escaped(bytes))
    }

    #[inline]
    fn escaped(&mut self, text: &[u8]) -> &mut Self {
        let (nul, bytes) = (self.nul, self.next());
        if text.iter().fold(true, |is_plain, byte| is_plain & (*byte >= b' ') & (*byte != b'\\')) {
            bytes.extend_from_slice(text);
            return self;
        }
        for byte in text.iter().copied() {
            match byte {
                b'\\' => bytes.extend_from_slice(br"\\"),
                b'\t' => bytes.extend_from_slice(br"\t"),
                b'\n' => bytes.extend_from_slice(br"\n"),
                b'\r' => bytes.extend_from_slice(br"\r"),
                0 => bytes.extend_from_slice(nul.as_bytes()),
                _ => bytes.push(byte),
            }
        }
        self
    }

    /// A whole number.
    #[inline]
    pub fn integer(&mut self, number: i64) -> &mut Self {
        serde_json::to_writer(self.next(), &number).expect("writing to memory");
        self
    }

    /// A time, as RFC 3339 text, within the years 1 to 9999.
    pub fn time(&mut self, time: EventTime) -> &mut Self {
        let time = EventTime::from_millis(time.millis().clamp(CALENDAR_MILLIS.0, CALENDAR_MILLIS.1));
        write!(self.next(), "{time}").expect("writing to memory");
        self
    }

    /// No value.
    pub fn null(&mut self) -> &mut Self {
        self.next().extend_from_slice(br"\N");
        self
    }
}

impl Drop for Line<'_> {
    #[inline]
    fn drop(&mut self) {
        while self.missing > 0 {
            self.null();
        }
        self.bytes.push(b'\n');
    }
}
