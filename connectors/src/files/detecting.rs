//! Works out from its first lines how a file's text is written.

use std::io::{self, BufReader, Read};

use super::Reading;
use super::cutter::{Cutter, RECORD_LIMIT};
use crate::formats::{
    AsLines, Header, Syntax, Wanted, count_lines, find_next_object, line_length, whole_lines,
};
use crate::numerals::Marks;

/// How far to look for a header, or for a JSON object, in a file that starts with something else.
const SAMPLE_BYTES: usize = 64 << 10;

/// Takes leading blank lines off the cutter, and reads on to the end of the next. Returns their number.
pub(super) fn skip_blank_lines(cutter: &mut Cutter) -> io::Result<u32> {
    let mut lines = 0_u32;
    loop {
        let blank = cutter.buffer.len() - cutter.buffer.trim_ascii_start().len();
        let blank_lines = whole_lines(&cutter.buffer[..blank]);
        lines = lines.saturating_add(count_lines(&cutter.take(blank_lines)));
        // JSON may have no line end at all, and every file's buffer is held until that file's turn.
        let is_json = matches!(cutter.buffer.trim_ascii_start(), [b'{' | b'[', ..]);
        let max_length = if is_json { SAMPLE_BYTES } else { RECORD_LIMIT };
        if cutter.at_end || cutter.buffer.contains(&b'\n') || cutter.buffer.len() >= max_length {
            return Ok(lines);
        }
        cutter.grow()?;
    }
}

/// Reads text whose lines end in a carriage return alone, as Excel for Mac can write it.
struct WithNewlines<R>(R);

impl<R: Read> Read for WithNewlines<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let count = self.0.read(buffer)?;
        buffer[..count].iter_mut().filter(|byte| **byte == b'\r').for_each(|byte| *byte = b'\n');
        Ok(count)
    }
}

fn is_object(line: &[u8]) -> bool {
    matches!(line.trim_ascii(), [b'{', .., b'}'])
}

fn sample(cutter: &mut Cutter) -> io::Result<()> {
    while !cutter.at_end && cutter.buffer.len() < SAMPLE_BYTES {
        cutter.fill(SAMPLE_BYTES)?;
    }
    Ok(())
}

/// Whether it is an array of objects, or objects that span lines or share one, rather than JSON Lines whose first
/// is damaged.
fn spans_lines(cutter: &mut Cutter) -> io::Result<bool> {
    let first_line = cutter.buffer[..line_length(&cutter.buffer)].trim_ascii();
    if find_next_object(first_line).is_some() {
        return Ok(first_line.len() == cutter.buffer.trim_ascii().len());
    } else if !first_line.starts_with(b"[") && first_line != b"{" {
        return Ok(false);
    }
    sample(cutter)?;
    let (first_line, rest) = cutter.buffer.split_at(line_length(&cutter.buffer));
    let (first, next) = cutter.buffer.trim_ascii_start().split_at(1);
    Ok(match (first, next.trim_ascii_start().first()) {
        (b"[", Some(b'{' | b']')) => {
            !(first_line.trim_ascii().ends_with(b"]") && rest.trim_ascii().starts_with(b"{"))
        }
        (first, next) => first == b"{" && next == Some(&b'"'),
    })
}

/// Takes what precedes the records off the cutter. Returns the syntax, and how many lines that was.
pub(super) fn detect(
    cutter: &mut Cutter,
    wanted: &[Wanted<'_>],
    reading: &Reading,
) -> io::Result<(Syntax, u32)> {
    let mut lines = skip_blank_lines(cutter)?;
    if !cutter.buffer.trim_ascii().contains(&b'\n') && cutter.buffer.trim_ascii().contains(&b'\r') {
        cutter.read_through(WithNewlines);
        lines = lines.saturating_add(skip_blank_lines(cutter)?);
    }
    if spans_lines(cutter)? {
        cutter
            .read_through(|text| BufReader::new(AsLines::new(BufReader::with_capacity(SAMPLE_BYTES, text))));
        return skip_blank_lines(cutter).map(|_| (Syntax::JsonLines, 0));
    } else if matches!(cutter.buffer.trim_ascii_start(), [] | [b'{', ..]) {
        return Ok((Syntax::JsonLines, lines));
    }
    let find = |cutter: &Cutter| {
        let whole = if cutter.at_end { cutter.buffer.len() } else { whole_lines(&cutter.buffer) };
        Header::find(&cutter.buffer[..whole], wanted)
    };
    let mut header = find(cutter);
    if !header.as_ref().is_some_and(|header| header.suffices(wanted)) {
        sample(cutter)?;
        // It may be JSON Lines whose first line is damaged.
        if cutter.buffer.len() >= RECORD_LIMIT || cutter.buffer.split(|byte| *byte == b'\n').any(is_object) {
            return Ok((Syntax::JsonLines, lines));
        }
        let is_binary = cutter.buffer.iter().take(1000).any(|byte| *byte < b'\t');
        header = find(cutter).filter(|header| !is_binary || header.suffices(wanted));
    }
    let unknown = "it is not JSON or CSV in UTF-8, Parquet or Avro; Protobuf needs its descriptor set, as with --protobuf";
    let mut header = header.ok_or_else(|| io::Error::other(unknown))?;
    header.check(wanted).map_err(io::Error::other)?;
    lines = lines.saturating_add(count_lines(&cutter.take(header.length)));
    match reading.decimal_mark {
        Some(mark) => header.marks = Marks::Known(mark),
        None => header.learn_marks(
            &cutter.buffer[..whole_lines(&cutter.buffer[..cutter.buffer.len().min(SAMPLE_BYTES)])],
            wanted,
        ),
    }
    Ok((Syntax::Csv(header), lines))
}
