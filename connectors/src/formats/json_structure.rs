//! Follows the strings and brackets of JSON, without parsing it.

use std::io::{self, BufRead, Read};

use super::whole_lines;
use super::window::{WIDTH, Window};

/// How many arrays and objects a record may have within each other, itself included.
pub const NESTING_LIMIT: usize = 128;

#[derive(Default)]
struct Structure {
    depth: usize,
    is_in_string: bool,
    is_escaped: bool,
}

impl Structure {
    /// Takes the bytes before the first that may change the depth or end a line, and says how many those are.
    #[inline(always)]
    fn step_plain(&mut self, window: Window) -> usize {
        let length = if self.is_escaped { 0 } else { (window.structural() | 1 << WIDTH).trailing_zeros() };
        self.is_in_string ^= (window.equal_to(b'"') & !(u32::MAX << length)).count_ones() % 2 == 1;
        length as usize
    }

    /// Takes the next byte, and says whether it is outside of all strings.
    #[inline(always)]
    fn step(&mut self, byte: u8) -> bool {
        if self.is_in_string {
            self.is_in_string = self.is_escaped || byte != b'"';
            self.is_escaped = !self.is_escaped && byte == b'\\';
            return false;
        }
        match byte {
            b'"' => self.is_in_string = true,
            b'[' | b'{' => self.depth += 1,
            b']' | b'}' => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        !self.is_in_string
    }
}

pub(super) fn is_deeper_than(limit: usize, json: &str) -> bool {
    let mut structure = Structure::default();
    json.len() > limit
        && memchr::memchr2_iter(b'[', b'{', json.as_bytes()).nth(limit).is_some()
        && json.bytes().any(|byte| structure.step(byte) && structure.depth > limit)
}

pub(super) fn check_depth(json: &str) -> Result<(), String> {
    match is_deeper_than(NESTING_LIMIT, json) {
        true => Err(format!("it is nested more than {NESTING_LIMIT} deep")),
        false => Ok(()),
    }
}

/// If `line` starts with an object that another follows directly: the offset of that other one.
pub(crate) fn find_next_object(line: &[u8]) -> Option<usize> {
    let starts_object = |bytes: &[u8]| {
        let bytes = bytes.trim_ascii_start();
        bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).starts_with(b"{")
    };
    let (rest, _) = Some(line).filter(|line| starts_object(line)).and_then(split_after_value)?;
    starts_object(rest).then(|| line.len() - rest.trim_ascii_start().len())
}

/// The bytes after the array or object that `json` starts with, and whether that spans lines.
pub(super) fn split_after_value(json: &[u8]) -> Option<(&[u8], bool)> {
    let mut structure = Structure::default();
    let end = json
        .iter()
        .position(|byte| structure.step(*byte) && matches!(byte, b']' | b'}') && structure.depth == 0)?;
    Some((&json[end + 1..], json[..end].contains(&b'\n')))
}

/// The length of the whole lines in `bytes`, or if there are none, of the objects that another follows.
pub(super) fn whole_json_records(bytes: &[u8]) -> usize {
    let mut length = whole_lines(bytes);
    if length == 0 {
        while let Some(offset) = find_next_object(&bytes[length..]) {
            length += offset;
        }
    }
    length
}

/// Reads arrays of records, or objects that span lines, as JSON Lines.
pub(crate) struct AsLines<R> {
    reader: R,
    structure: Structure,
    is_in_array: bool,
    is_in_line: bool,
}

impl<R> AsLines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, structure: Structure::default(), is_in_array: false, is_in_line: false }
    }
}

impl<R: BufRead> Read for AsLines<R> {
    fn read(&mut self, lines: &mut [u8]) -> io::Result<usize> {
        // One byte can make two.
        assert!(lines.len() > 1, "it is read through a buffer");
        let mut written = 0;
        while written == 0 {
            let (input, mut taken) = (self.reader.fill_buf()?, 0);
            if input.is_empty() && (self.structure.depth > 0 || self.structure.is_in_string) {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "a bracket or quote is not closed"));
            } else if input.is_empty() {
                break;
            }
            while taken < input.len() && written + 1 < lines.len() {
                if self.structure.depth > usize::from(self.is_in_array)
                    && let (Some(window), Some(room)) =
                        (Window::at(input, taken), lines.get_mut(written..written + WIDTH + 2))
                    && let length @ 1.. = self.structure.step_plain(window)
                {
                    room[..WIDTH].copy_from_slice(&input[taken..][..WIDTH]);
                    (taken, written) = (taken + length, written + length);
                    continue;
                }
                let (byte, before) = (input[taken], self.structure.depth);
                taken += 1;
                let is_outside = self.structure.step(byte);
                let (kept, ends_line) = match (byte, before) {
                    // JSON has none in a string, and the parser is to say so.
                    (b'\n', _) if !is_outside => (Some(b'\r'), false),
                    _ if !is_outside => (Some(byte), false),
                    (b' ' | b'\t' | b'\r' | b'\n', _) if !self.is_in_line => (None, false),
                    (b'\n', _) => (Some(b' '), false),
                    (b'[', 0) | (b']', 1) if self.is_in_array == (before == 1) => {
                        self.is_in_array = !self.is_in_array;
                        (None, true)
                    }
                    (b',', _) if before == usize::from(self.is_in_array) => (None, true),
                    _ => (Some(byte), byte == b'}' && self.structure.depth == usize::from(self.is_in_array)),
                };
                if let Some(byte) = kept {
                    (lines[written], written, self.is_in_line) = (byte, written + 1, true);
                }
                if ends_line && std::mem::take(&mut self.is_in_line) {
                    (lines[written], written) = (b'\n', written + 1);
                }
            }
            self.reader.consume(taken);
        }
        Ok(written)
    }
}
