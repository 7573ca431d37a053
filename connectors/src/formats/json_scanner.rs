//! Reads a line of JSON quickly, by expecting each key to be followed as it was last time.
//!
//! Everything between two values, such as `,"name":`, is one *joint*, checked with one comparison. It may
//! lead into or out of objects that hold a field. Where another than the expected one comes, it is looked up by a hash.
//! The scanner gives up on whatever is unusual or wrong, and serde_json has the last word on that
//! line. So it has to be right only about the lines that it accepts.

use serde::de::IgnoredAny;

use super::json_structure::{NESTING_LIMIT, is_deeper_than};
use super::line_length;
use super::names::Slots;
use super::window::{WIDTH, Window, find_special};
use crate::Value;
use crate::value::Kind;

/// Input with ever new keys, such as ids used as keys, gets no faster by learning them.
const JOINT_LIMIT: usize = 256;
/// The joint that stands for the start of a line, and matches nothing.
const LINE_START: usize = 0;

/// How many joints are remembered by the hash of their start.
const RECALLED: usize = 2048;

/// After this many wrong guesses, beyond two a line, the keys are taken to come in no order.
const SURPRISE_LIMIT: u32 = 64;

/// How many bytes of a joint are compared at once. A longer one is looked up each time.
const JOINT_BYTES: usize = 2 * WIDTH;
/// How far the scanner looks ahead: a joint, an opening quote, and two windows of a value.
const SIGHT: usize = JOINT_BYTES + 1 + 2 * WIDTH;
/// The slot of a joint that ends its line.
const LINE_END: usize = usize::MAX;

struct Joint {
    windows: [Window; 2],
    /// The bits of `windows` that lie past the joint's end.
    past_end: u32,
    text: Box<[u8]>,
    /// The keys of the objects that are open before it, and after it.
    within: [Vec<String>; 2],
    /// Numbers that stand for those: it may follow a joint whose second is its first. The start of a line has 0.
    levels: [usize; 2],
    /// Where the value after it goes.
    slot: usize,
    /// Whether an object after it would hold a field.
    may_lead_in: bool,
    /// The joint that came next last time.
    next: usize,
    lengths: Lengths,
}

/// Learns whether the values after a joint all have one length, as ids and times do.
#[derive(Default)]
struct Lengths {
    last: u32,
    streak: u32,
}

impl Lengths {
    /// The place of the lowest bit of `ends`. Checking a guess, unlike counting, lets the processor
    /// start on the next value before it has seen this one.
    #[inline(always)]
    fn first(lengths: Option<&mut Self>, ends: u32) -> usize {
        let Some(Self { last, streak }) = lengths else { return ends.trailing_zeros() as usize };
        if *streak > 16 && ends << (31 - *last % 32) == 1 << 31 {
            return *last as usize % 32;
        }
        let length = ends.trailing_zeros();
        (*last, *streak) = (length, if length == *last { streak.wrapping_add(1) } else { 0 });
        length as usize
    }
}

impl Joint {
    fn new(text: &[u8], slot: usize, within: [Vec<String>; 2]) -> Self {
        // No UTF-8 text holds this byte.
        let expected = if (1..JOINT_BYTES).contains(&text.len()) { text } else { &[0xff] };
        let windows = [0, WIDTH].map(|start| Window::padded(expected, start));
        Self {
            windows,
            past_end: u32::MAX << expected.len(),
            text: text.into(),
            within,
            levels: [0; 2],
            slot,
            may_lead_in: false,
            next: LINE_START,
            lengths: Lengths::default(),
        }
    }

    #[inline(always)]
    fn starts(&self, sight: &[u8; SIGHT]) -> bool {
        let same = |half: usize| {
            Window::at(sight, half * WIDTH).map_or(0, |window| window.same_as(self.windows[half]))
        };
        same(0) | same(1) << WIDTH | self.past_end == u32::MAX
    }
}

/// What has been learned of the keys in a chunk.
pub(super) struct Keys<'schema> {
    pub slots: Slots<'schema>,
    joints: Vec<Joint>,
    /// Places in `joints`, by [`hash_of_joint`].
    recalled: [u8; RECALLED],
    /// Each beside its slot.
    names: Vec<(String, usize)>,
    surprises: u32,
    /// Whether the last line has left a string with escapes, as [`Value::of_json`] does.
    pub has_escapes: bool,
}

impl<'schema> Keys<'schema> {
    pub fn new(slots: Slots<'schema>) -> Self {
        let joints = vec![Joint::new(b"", LINE_END, Default::default())];
        let recalled = [LINE_START as u8; RECALLED];
        Self { slots, joints, recalled, names: Vec::new(), surprises: 0, has_escapes: false }
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.names.iter().map(|(name, _)| &**name)
    }

    /// The slot of a key, which is noted as found.
    pub fn meet(&mut self, name: &str) -> usize {
        if let Some((_, slot)) = self.names.iter().find(|(met, _)| met == name) {
            return *slot;
        }
        let slot = self.slots.of_key(name);
        if self.names.len() < JOINT_LIMIT || slot != self.slots.unread() {
            self.names.push((name.into(), slot));
        }
        slot
    }

    /// Fills `slots` from the line at `start`, and returns where the next line starts.
    #[inline(always)]
    pub fn scan<'a>(&mut self, text: &'a str, start: usize, slots: &mut [Value<'a>]) -> Option<usize> {
        if self.surprises > SURPRISE_LIMIT {
            return self.scan_in_any_order(text, start, slots);
        }
        self.surprises = self.surprises.saturating_sub(2);
        self.scan_line::<true>(text, start, slots)
    }

    #[inline(never)]
    fn scan_in_any_order<'a>(
        &mut self,
        text: &'a str,
        start: usize,
        slots: &mut [Value<'a>],
    ) -> Option<usize> {
        self.scan_line::<false>(text, start, slots)
    }

    /// Without an order, each branch that `GUESSES` by it would only be mispredicted.
    #[inline(always)]
    fn scan_line<'a, const GUESSES: bool>(
        &mut self,
        text: &'a str,
        start: usize,
        slots: &mut [Value<'a>],
    ) -> Option<usize> {
        let (mut at, mut last, mut index) = (start, LINE_START, self.joints[LINE_START].next);
        self.slots.clear(slots);
        self.has_escapes = false;
        loop {
            let sight: &[u8; SIGHT] = text.as_bytes().get(at..)?.first_chunk()?;
            let known = match GUESSES {
                true if self.joints[index].starts(sight) => Some(index),
                true => self.expect_instead(sight, last),
                false => self.recall(sight, last),
            };
            if let Some(known) = known {
                index = known;
                let joint = &mut self.joints[index];
                let length = joint.text.len() % JOINT_BYTES;
                let Some(slot) = slots.get_mut(joint.slot) else { return Some(at + length) };
                let lengths = GUESSES.then_some(&mut joint.lengths);
                if let Some(end) =
                    short_value(text, at + length, sight[length..].first_chunk()?, lengths, slot)
                {
                    (at, last, index) = (end, index, joint.next);
                    continue;
                }
            } else {
                index = self.learn(text, at, last)?;
                self.recalled[hash_of_joint(sight)] = index as u8;
            }
            let joint = &self.joints[index];
            at += joint.text.len();
            let Some(slot) = slots.get_mut(joint.slot) else { return Some(at) };
            (at, last, index) = (any_value(text, at, slot)?, index, joint.next);
            if joint.may_lead_in && slot.kind == Kind::Nested {
                return None;
            }
            self.has_escapes |= slot.is_escaped() && joint.slot != self.slots.unread();
        }
    }

    /// The joint in sight, if it has been met and may follow `last`.
    #[inline(always)]
    fn recall(&self, sight: &[u8; SIGHT], last: usize) -> Option<usize> {
        let index = usize::from(self.recalled[hash_of_joint(sight)]);
        let joint = &self.joints[index];
        (joint.starts(sight) & (joint.levels[0] == self.joints[last].levels[1]) & !joint.may_lead_in)
            .then_some(index)
    }

    /// As [`Keys::learn`], for a joint that has been met.
    #[inline(never)]
    fn expect_instead(&mut self, sight: &[u8; SIGHT], last: usize) -> Option<usize> {
        self.surprises += 1;
        self.recall(sight, last).inspect(|index| self.joints[last].next = *index)
    }

    /// Finds the joint at `start`, and expects it after `last` from now on.
    #[inline(never)]
    fn learn(&mut self, text: &str, start: usize, last: usize) -> Option<usize> {
        let (bytes, before) = (text.as_bytes(), &self.joints[last].within[1]);
        let (mut at, mut depth, mut keys) = (start, before.len(), Vec::new());
        while depth > 0
            && let Some(after) = expect(bytes, at, b'}')
        {
            (at, depth) = (after, depth - 1);
        }
        let path = |keys: &[&str]| {
            Vec::from_iter(before[..depth].iter().cloned().chain(keys.iter().map(|key| key.to_string())))
        };
        at = match (bytes.get(skip_spaces(bytes, at))?, last) {
            (b'{', LINE_START) | (b',', 1..) => loop {
                let name = expect(bytes, skip_spaces(bytes, at) + 1, b'"')?;
                let quote = find_special(bytes, name).filter(|end| bytes[*end] == b'"')?;
                at = skip_spaces(bytes, expect(bytes, quote + 1, b':')?);
                keys.push(&text[name..quote]);
                if bytes.get(at) != Some(&b'{') || !self.slots.leads_into(&path(&keys).join(".")) {
                    break at;
                }
            },
            (b'}', 1..) => expect(bytes, skip_spaces(bytes, at) + 1, b'\n')?,
            _ => return None,
        };
        let text = &bytes[start..at];
        let index = match self
            .joints
            .iter()
            .position(|joint| *joint.text == *text && joint.within[0] == *before)
        {
            Some(index) => index,
            None if self.joints.len() == JOINT_LIMIT || keys.len() + depth > NESTING_LIMIT / 2 => {
                return None;
            }
            None => {
                let (before, mut after) = (before.clone(), path(&keys));
                let slot = if keys.is_empty() { LINE_END } else { self.meet(&after.join(".")) };
                let may_lead_in = self.slots.leads_into(&after.join("."));
                after.pop();
                let same_level = self.joints.iter().skip(1).find(|joint| joint.within[1] == after);
                let levels =
                    [self.joints[last].levels[1], same_level.map_or(self.joints.len(), |it| it.levels[1])];
                self.joints.push(Joint { may_lead_in, levels, ..Joint::new(text, slot, [before, after]) });
                self.joints.len() - 1
            }
        };
        self.joints[last].next = index;
        Some(index)
    }
}

/// Of the first window of the text, up to a colon or a line end.
#[inline(always)]
fn hash_of_joint(sight: &[u8; SIGHT]) -> usize {
    let ends = Window::at(sight, 0).map_or(0, |window| window.equal_to(b':') | window.equal_to(b'\n'));
    let past_end = WIDTH as u32 - 1 - (ends | 1 << (WIDTH - 1)).trailing_zeros();
    let start = u128::from_le_bytes(*sight.first_chunk().expect("it is longer")) << (8 * past_end);
    let mixed = ((start >> 64) as u64 ^ (start as u64).rotate_left(29)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (mixed >> (u64::BITS - RECALLED.ilog2())) as usize
}

fn skip_spaces(bytes: &[u8], start: usize) -> usize {
    start + bytes[start..].iter().take_while(|byte| matches!(byte, b' ' | b'\t' | b'\r')).count()
}

/// The place after `byte`, if it comes next but for spaces.
fn expect(bytes: &[u8], start: usize, byte: u8) -> Option<usize> {
    let at = skip_spaces(bytes, start);
    (bytes.get(at) == Some(&byte)).then_some(at + 1)
}

/// Reads a short string without escapes, a short whole number, a boolean or null, and returns its end.
/// `sight` is the text from `start` on.
#[inline(always)]
fn short_value<'a>(
    text: &'a str,
    start: usize,
    sight: &[u8; 1 + 2 * WIDTH],
    lengths: Option<&mut Lengths>,
    value: &mut Value<'a>,
) -> Option<usize> {
    if sight[0] == b'"' {
        let mut special = Window::at(sight, 1)?.special(b'\\');
        if special == 0 || lengths.is_none() {
            special |= Window::at(sight, 1 + WIDTH)?.special(b'\\') << WIDTH;
        }
        let length = Lengths::first(lengths, special);
        *value = Value::of_text(
            text.get(start + 1..start + 1 + length).filter(|_| sight.get(1 + length) == Some(&b'"'))?,
        );
        return Some(start + length + 2);
    }
    let length = Lengths::first(lengths, !Window::at(sight, 0)?.digits());
    *value = match (length, sight.first_chunk()?) {
        (0, b"fals") if sight[4] == b'e' => Value { text: "false", kind: Kind::Bool },
        (0, b"true") => Value { text: "true", kind: Kind::Bool },
        (0, b"null") => return Some(start + "null".len()).inspect(|_| *value = Value::ABSENT),
        (1..WIDTH, _)
            if (sight[0] != b'0' || length == 1) && !matches!(sight[length], b'.' | b'e' | b'E') =>
        {
            Value { text: text.get(start..start + length)?, kind: Kind::Number }
        }
        _ => return None,
    };
    Some(start + value.text.len())
}

/// Reads any value, and returns its end.
#[inline(never)]
fn any_value<'a>(text: &'a str, start: usize, value: &mut Value<'a>) -> Option<usize> {
    let (bytes, start) = (text.as_bytes(), skip_spaces(text.as_bytes(), start));
    if let Some(end) = short_value(text, start, bytes[start..].first_chunk()?, None, value) {
        return Some(end);
    }
    if bytes[start] == b'"' {
        let first = find_special(bytes, start + 1)?;
        let mut special = first;
        while bytes[special] != b'"' {
            special = find_special(bytes, special + escape_length(&bytes[special..])?)?;
        }
        *value = match special == first {
            true => Value::of_text(&text[start + 1..special]),
            false => Value::of_json(&text[start..=special]),
        };
        return Some(special + 1);
    }
    let line = &text[start..start + line_length(&bytes[start..])];
    let mut values = serde_json::Deserializer::from_str(line).into_iter::<IgnoredAny>();
    values.next()?.ok()?;
    let raw = &text[start..start + values.byte_offset()];
    if is_deeper_than(NESTING_LIMIT / 2, raw) {
        return None;
    }
    *value = Value::of_json(raw);
    Some(start + raw.len())
}

fn escape_length(bytes: &[u8]) -> Option<usize> {
    match bytes {
        [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', ..] => Some(2),
        [b'\\', b'u', digits @ ..] => digits.get(..4)?.iter().all(u8::is_ascii_hexdigit).then_some(6),
        _ => None,
    }
}
