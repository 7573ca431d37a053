//! Records that come one to a message.

use super::count_lines;

/// The bytes of some messages, each followed by a newline.
#[derive(Default)]
pub struct Messages {
    pub(crate) bytes: Vec<u8>,
    ends: Vec<u32>,
}

impl Messages {
    /// Adds a message.
    pub fn push(&mut self, message: &[u8]) {
        self.push_bytes(message.strip_prefix("\u{feff}".as_bytes()).unwrap_or(message));
    }

    pub(crate) fn push_bytes(&mut self, message: &[u8]) {
        self.bytes.extend_from_slice(message);
        self.bytes.push(b'\n');
        self.ends.push(self.bytes.len() as u32);
    }

    /// Each message as the JSON that it stands for. One that is invalid stays as a string of its bytes, and is listed by its
    /// position. An empty one is a tombstone, and no record.
    #[cfg(feature = "kafka")]
    pub(crate) fn transcoded(
        &self,
        encoding: &dyn crate::Encoding,
    ) -> tidewheel_dataflow::Result<(Self, Vec<(u32, String)>)> {
        let (mut json, mut problems) = (Self::default(), Vec::new());
        for (position, (_, message)) in (1..).zip(self.iter()) {
            let before = json.bytes.len();
            if !message.is_empty()
                && let Err(problem) = encoding.to_json(message, &mut json.bytes)?
            {
                json.bytes.truncate(before);
                crate::binary::write_bytes(message, &mut json.bytes);
                problems.push((position, problem));
            }
            json.push_bytes(&[]);
        }
        Ok((json, problems))
    }

    /// The messages as JSON Lines. JSON has a line end only where a space would do, so offsets stay as they are.
    pub fn as_json_lines(&self) -> std::borrow::Cow<'_, [u8]> {
        if count_lines(&self.bytes) as usize == self.ends.len() {
            return (&self.bytes).into();
        }
        let mut lines: Vec<_> =
            self.bytes.iter().map(|byte| if *byte == b'\n' { b' ' } else { *byte }).collect();
        self.ends.iter().for_each(|end| lines[*end as usize - 1] = b'\n');
        lines.into()
    }

    pub(crate) fn count(&self) -> usize {
        self.ends.len()
    }

    /// Each message without its newline, after its offset.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (u32, &[u8])> {
        let starts = [&0].into_iter().chain(&self.ends);
        starts.zip(&self.ends).map(|(start, end)| (*start, &self.bytes[*start as usize..*end as usize - 1]))
    }
}
