//! Text that tools write in place of a missing value.

const ID_PLACEHOLDERS: [&str; 14] = [
    "",
    "-",
    "null",
    "none",
    "nil",
    "undefined",
    "NA",
    "N/A",
    "#N/A",
    "NaN",
    "NaT",
    "not set",
    r"\N",
    NIL_UUID,
];
const NIL_UUID: &str = "00000000-0000-0000-0000-000000000000";
const MAX_WORD_LENGTH: usize = "(undefined)".len();

/// Whether an id is a word for a missing value, such as `-`, `null` or `N/A`, or the nil UUID. Case, and the spaces
/// and brackets around it, do not matter.
#[inline(always)]
pub fn is_placeholder_id(id: &str) -> bool {
    // Nearly all real ids fail this test, whose branches are therefore predictable.
    let is_candidate = match id.as_bytes() {
        [b'0' | b'{', b'0', b'0', b'0', b'0', b'0', b'0', b'0', ..] | [..=b' ', ..] => true,
        [b'-' | b'n' | b'N' | b'u' | b'U' | b'#' | b'(' | b'<' | b'\\', ..] => id.len() <= MAX_WORD_LENGTH,
        _ => false,
    };
    is_candidate && matches_placeholder_id(id)
}

#[inline(never)]
fn matches_placeholder_id(id: &str) -> bool {
    let id = id.trim_matches(|character: char| character <= ' ' || "()<>{}".contains(character));
    matches_any(id, &ID_PLACEHOLDERS) || id.len() == 32 && id.bytes().all(|digit| digit == b'0')
}

/// Whether a number or a boolean is `-`, `NA` or `NaN`, in any case.
pub(crate) fn is_placeholder_number(text: &str) -> bool {
    matches_any(text.trim_ascii(), &["-", "NA", "NaN"])
}

#[inline(never)]
fn matches_any(text: &str, placeholders: &[&str]) -> bool {
    placeholders.iter().any(|placeholder| placeholder.eq_ignore_ascii_case(text))
}
