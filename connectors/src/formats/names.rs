//! Which column feeds which field.

use crate::Value;
use crate::numerals::Marks;
use crate::value::Kind;

/// Whether two names differ at most in case, and in what parts their words: `videoId`, `video_id`, `Video ID`.
pub fn is_same_name(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars()
            .filter(|letter| !matches!(letter, '_' | '-' | '.') && !letter.is_whitespace())
            .flat_map(char::to_lowercase)
    }
    let parting = one.bytes().zip(other.bytes()).find(|(one, other)| !one.eq_ignore_ascii_case(other));
    let clearly_differ =
        parting.is_some_and(|(one, other)| one.is_ascii_alphanumeric() && other.is_ascii_alphanumeric());
    !clearly_differ && letters(one).eq(letters(other))
}

/// The one of `names` that `column` means: itself, or else its only other spelling.
pub(crate) fn find(names: &[String], column: &str) -> Result<Option<usize>, String> {
    let all = |fits: &dyn Fn(&str) -> bool| Vec::from_iter((0..names.len()).filter(|at| fits(&names[*at])));
    let exact = all(&|name| name == column);
    match if exact.is_empty() { all(&|name| is_same_name(name, column)) } else { exact }[..] {
        [] => Ok(None),
        [only] => Ok(Some(only)),
        [first, second, ..] if names[first] == names[second] => {
            Err(format!("its header names the column {:?} twice", names[first]))
        }
        [first, second, ..] => Err(format!(
            "its columns {:?} and {:?} could both be {column}; name one exactly, as with --field",
            names[first], names[second]
        )),
    }
}

/// Values that all records of a file share, by their column.
pub(crate) type Constants = [(String, String)];

/// Where the values of a record are put, and how they become its fields.
///
/// The first slots are the fields'. The next takes what nothing reads, and the rest are for other spellings of JSON keys.
pub(crate) struct Slots<'schema> {
    columns: &'schema [Option<String>],
    /// Pairs of (field, slot): if the field is absent, it gets what is in the slot.
    fallbacks: Vec<(usize, usize)>,
    constants: Vec<(usize, &'schema str)>,
    used: usize,
}

impl<'schema> Slots<'schema> {
    pub fn new(columns: &'schema [Option<String>], constants: &'schema Constants) -> Self {
        let mut slots =
            Self { columns, fallbacks: Vec::new(), constants: Vec::new(), used: columns.len() + 1 };
        for (field, column) in slots.wanted() {
            let constant = constants.iter().rfind(|(name, _)| is_same_name(name, column));
            slots.constants.extend(constant.map(|(_, value)| (field, &**value)));
        }
        slots
    }

    fn wanted(&self) -> impl Iterator<Item = (usize, &'schema str)> + use<'schema> {
        self.columns.iter().enumerate().filter_map(|(field, column)| Some((field, column.as_deref()?)))
    }

    fn fall_back(&mut self, field: usize, slot: usize) {
        if field != slot && !self.fallbacks.contains(&(field, slot)) {
            self.fallbacks.push((field, slot));
            // A key that is spelled exactly comes first.
            self.fallbacks.sort_by_key(|(_, slot)| *slot);
        }
        self.used = self.used.max(slot + 1);
    }

    /// The slot of each column of a table. Its names must have passed [`find`].
    pub fn of_table(&mut self, names: &[String]) -> Vec<usize> {
        let mut slots = vec![self.unread(); names.len()];
        for (field, column) in self.wanted() {
            if let Ok(Some(at)) = find(names, column) {
                slots[at] = slots[at].min(field);
                self.fall_back(field, slots[at]);
            }
        }
        slots
    }

    /// The slot of a JSON key, whose path has dots.
    pub fn of_key(&mut self, name: &str) -> usize {
        let exact = self.wanted().find(|(_, column)| *column == name);
        let (readers, unread) =
            (self.wanted().filter(|(_, column)| is_same_name(column, name)), self.unread());
        let readers =
            Vec::from_iter(readers.filter(|(_, column)| exact.is_none() || *column == name).map(|it| it.0));
        let slot = exact.map(|it| it.0).or(readers.first().map(|field| unread + 1 + field)).unwrap_or(unread);
        readers.into_iter().for_each(|field| self.fall_back(field, slot));
        slot
    }

    /// Whether some field is within the object at this path.
    pub fn leads_into(&self, path: &str) -> bool {
        self.wanted()
            .any(|(_, column)| column.match_indices('.').any(|(dot, _)| is_same_name(&column[..dot], path)))
    }

    pub fn unread(&self) -> usize {
        self.columns.len()
    }

    /// How many slots may hold something.
    pub fn used(&self) -> usize {
        self.used
    }

    pub fn blank<'a>(&self) -> Vec<Value<'a>> {
        vec![Value::ABSENT; 2 * self.unread() + 1]
    }

    #[inline(always)]
    pub fn clear(&self, slots: &mut [Value<'_>]) {
        slots[..self.used].iter_mut().for_each(|slot| slot.text = "");
    }

    /// Whether [`Slots::fields`] leaves something in the slots, which must be cleared before the next record.
    pub fn has_fallbacks(&self) -> bool {
        !(self.fallbacks.is_empty() && self.constants.is_empty())
    }

    /// One value per field.
    #[inline(always)]
    pub fn fields<'values, 'a>(&self, slots: &'values mut [Value<'a>]) -> &'values [Value<'a>]
    where
        'schema: 'a,
    {
        for (field, slot) in &self.fallbacks {
            if slots[*field].is_absent() {
                slots[*field] = slots[*slot];
            }
        }
        for (field, text) in &self.constants {
            if slots[*field].is_absent() {
                slots[*field] = Value { text, kind: Kind::Cell(Marks::default()) };
            }
        }
        &slots[..self.unread()]
    }
}
