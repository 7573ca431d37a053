//! Batches of generated records that are made new in place.

use std::time::SystemTime;

use memchr::memmem::find_iter;

pub struct Batch {
    pub bytes: Vec<u8>,
    /// Where the values of the times start, and those of the event and session ids.
    times: Vec<usize>,
    ids: Vec<usize>,
}

impl Batch {
    pub fn new(lines: &[&[u8]], is_array: bool) -> Self {
        let records = || Vec::from_iter(lines.iter().map(|line| line.trim_ascii_end())).join(&b',');
        let bytes = if is_array { [&b"["[..], &records(), b"]"].concat() } else { lines.concat() };
        let after = |key: &'static str| find_iter(&bytes, key).map(move |at| at + key.len());
        let (times, ids) = (
            after(r#""eventTime":"#).collect(),
            after(r#""eventId":""#).chain(after(r#""sessionId":""#)).collect(),
        );
        Self { bytes, times, ids }
    }

    /// Stamps the records now, and gives them ids that no other lap has.
    pub fn renew(&mut self, lap: usize) {
        let now = SystemTime::UNIX_EPOCH.elapsed().expect("it is after 1970").as_millis().to_string();
        let (now, lap): ([u8; 13], [u8; 4]) = (
            *now.as_bytes().first_chunk().expect("13 digits"),
            *format!("{lap:04x}").as_bytes().first_chunk().expect("4 digits"),
        );
        self.times.iter().for_each(|at| self.bytes[*at..][..now.len()].copy_from_slice(&now));
        self.ids.iter().for_each(|at| self.bytes[*at..][..lap.len()].copy_from_slice(&lap));
    }
}
