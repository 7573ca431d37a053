//! The lines of a board.

use std::cmp::Ordering;
use std::fmt;
use std::marker::PhantomData;
use std::ops::Deref;
use std::sync::Arc;

use serde::de::value::{MapAccessDeserializer, SeqAccessDeserializer};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

/// A key and its count. Better entries order first: by count descending, then by key ascending.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry<K> {
    /// What was counted.
    pub key: K,
    /// How many.
    pub count: i64,
}

impl<K: Ord> Ord for Entry<K> {
    #[inline(always)]
    fn cmp(&self, other: &Self) -> Ordering {
        other.count.cmp(&self.count).then_with(|| self.key.cmp(&other.key))
    }
}

impl<K: Ord> PartialOrd for Entry<K> {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

/// How far estimated counts may be off.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Accuracy {
    /// For each count, either way.
    pub error_bound: u64,
    /// The least chance that a count is within that.
    pub confidence: f64,
}

impl Accuracy {
    /// That of exact counts.
    pub const EXACT: Self = Self { error_bound: 0, confidence: 1.0 };
}

/// Entries, best first. Clones share them.
#[derive(Clone, Debug)]
pub struct Entries<K>(Arc<Lines<K>>);

#[derive(Debug, Serialize, Deserialize)]
struct Lines<K> {
    entries: Vec<Entry<K>>,
    accuracy: Option<Accuracy>,
}

impl<K> Entries<K> {
    /// Entries of a ranking that estimates, if it has an `accuracy`.
    pub fn new(entries: Vec<Entry<K>>, accuracy: Option<Accuracy>) -> Self {
        Self(Arc::new(Lines { entries, accuracy }))
    }

    /// Their accuracy, if they are of a ranking that estimates.
    pub fn accuracy(&self) -> Option<Accuracy> {
        self.0.accuracy
    }

    fn accuracy_bits(&self) -> Option<(u64, u64)> {
        self.accuracy().map(|it| (it.error_bound, it.confidence.to_bits()))
    }
}

impl<K> Default for Entries<K> {
    fn default() -> Self {
        Self::from_iter([])
    }
}

impl<K> Deref for Entries<K> {
    type Target = [Entry<K>];

    fn deref(&self) -> &[Entry<K>] {
        &self.0.entries
    }
}

impl<K> FromIterator<Entry<K>> for Entries<K> {
    fn from_iter<I: IntoIterator<Item = Entry<K>>>(entries: I) -> Self {
        Self::new(entries.into_iter().collect(), None)
    }
}

/// Exact entries are a plain list.
impl<K: Serialize> Serialize for Entries<K> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self.accuracy() {
            None => self.0.entries.serialize(serializer),
            Some(_) => self.0.serialize(serializer),
        }
    }
}

impl<'de, K: Deserialize<'de>> Deserialize<'de> for Entries<K> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<K>(PhantomData<K>);

        impl<'de, K: Deserialize<'de>> de::Visitor<'de> for Either<K> {
            type Value = Entries<K>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("entries")
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, list: A) -> Result<Entries<K>, A::Error> {
                Vec::deserialize(SeqAccessDeserializer::new(list)).map(|list| Entries::new(list, None))
            }

            fn visit_map<A: de::MapAccess<'de>>(self, fields: A) -> Result<Entries<K>, A::Error> {
                Lines::deserialize(MapAccessDeserializer::new(fields)).map(Arc::new).map(Entries)
            }
        }

        match deserializer.is_human_readable() {
            true => deserializer.deserialize_any(Either(PhantomData)),
            false => deserializer.deserialize_seq(Either(PhantomData)),
        }
    }
}

impl<K: PartialEq> PartialEq for Entries<K> {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0) || **self == **other && self.accuracy_bits() == other.accuracy_bits()
    }
}

impl<K: Eq> Eq for Entries<K> {}

impl<K: Ord> Ord for Entries<K> {
    fn cmp(&self, other: &Self) -> Ordering {
        // Differential compares every list with its own retraction, which is a clone.
        if Arc::ptr_eq(&self.0, &other.0) {
            Ordering::Equal
        } else {
            (&**self, self.accuracy_bits()).cmp(&(&**other, other.accuracy_bits()))
        }
    }
}

impl<K: Ord> PartialOrd for Entries<K> {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}
