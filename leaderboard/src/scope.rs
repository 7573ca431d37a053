//! Which boards a view counts toward.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use tidewheel_dataflow::Text;
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfkc_quick};

/// A region, a category, both, or neither, which is the global scope.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Scope {
    /// In upper case; empty for all regions.
    pub region: Text,
    /// In lower case; empty for all categories.
    pub category: Text,
}

impl Scope {
    /// The scope that some labels mean, whatever their case, the spaces around them, and the form of their letters and accents.
    #[inline(always)]
    pub fn new(region: &str, category: &str) -> Self {
        Self {
            region: Text::uppercase_with(trimmed(region), |text| normalised(text).trim().to_uppercase()),
            category: Text::lowercase_with(trimmed(category), |text| normalised(text).trim().to_lowercase()),
        }
    }

    /// As [`Scope::new`], for a record's labels, of which a [placeholder](is_placeholder_label) is absent.
    #[inline(always)]
    pub fn of_record(region: &str, category: &str) -> Self {
        Self::new(without_placeholder(region), without_placeholder(category))
    }

    /// Its region and its category, each unless it stands for all.
    pub fn labels(&self) -> [Option<&Text>; 2] {
        [&self.region, &self.category].map(|label| Some(label).filter(|label| !label.is_empty()))
    }
}

#[inline(always)]
fn trimmed(text: &str) -> &str {
    match text.as_bytes() {
        [(b'!'..), .., (b'!'..)] => text,
        // Fixed-width columns are padded with NUL.
        _ => text.trim_matches(|character: char| character == '\0' || character.is_ascii_whitespace()),
    }
}

/// Whether a region or a category is `-`, `null` or `undefined`, in any case. `NA` is Namibia.
#[inline(always)]
pub fn is_placeholder_label(label: &str) -> bool {
    match trimmed(label).as_bytes() {
        [b'-'] => true,
        word @ [_, _, _, _] => word.eq_ignore_ascii_case(b"null"),
        word @ [b'u' | b'U', _, _, ..] => word.eq_ignore_ascii_case(b"undefined"),
        _ => false,
    }
}

#[inline(always)]
fn without_placeholder(label: &str) -> &str {
    if is_placeholder_label(label) { "" } else { label }
}

fn normalised(text: &str) -> Cow<'_, str> {
    if is_nfkc_quick(text.chars()) == IsNormalized::Yes { text.into() } else { text.nfkc().collect() }
}

/// The scopes that get boards, beside the global one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Dimensions {
    /// Each region.
    pub region: bool,
    /// Each category.
    pub category: bool,
    /// Each category within each region.
    pub both: bool,
}

impl Dimensions {
    /// Only the global scope.
    pub const NONE: Self = Self { region: false, category: false, both: false };
    /// Every scope.
    pub const ALL: Self = Self { region: true, category: true, both: true };

    /// The scopes, as `--by` names them.
    pub fn names(self) -> Vec<&'static str> {
        let scopes = [(self.region, "region"), (self.category, "category"), (self.both, "region,category")];
        scopes.into_iter().filter_map(|(is_on, name)| is_on.then_some(name)).collect()
    }

    /// A view's own scope, less what no board tells apart, so that more views combine.
    #[inline(always)]
    pub(crate) fn relevant(self, region: Text, category: Text) -> Scope {
        let keep = |text, is_used| if is_used || self.both { text } else { Text::default() };
        Scope { region: keep(region, self.region), category: keep(category, self.category) }
    }

    /// The scopes of the boards that a view in `scope` is on.
    pub(crate) fn boards(self, scope: &Scope) -> impl Iterator<Item = Scope> + use<> {
        let (has_region, has_category) = (!scope.region.is_empty(), !scope.category.is_empty());
        let scopes = [
            Some(Scope::default()),
            (self.region && has_region).then(|| Scope { region: scope.region.clone(), ..Scope::default() }),
            (self.category && has_category)
                .then(|| Scope { category: scope.category.clone(), ..Scope::default() }),
            (self.both && has_region && has_category).then(|| scope.clone()),
        ];
        scopes.into_iter().flatten()
    }
}
