//! Messages for the person at the terminal.

use std::io::{Write, stderr};

use indicatif::HumanCount;

/// Prints to standard error. If nobody reads that, the run goes on.
pub fn say(lines: &str) {
    let lines: Vec<_> = lines.split('\n').map(printable).collect();
    writeln!(stderr(), "{}", lines.join("\n")).ok();
}

/// A number and what it counts, as in `1 record` or `1,000 records`.
pub fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Text from the input, with whatever a terminal would act on spelled out.
pub fn printable(text: &str) -> String {
    let reorders_text = |letter| matches!(letter, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    let shown = |letter: char| match letter.is_control() || reorders_text(letter) {
        true => letter.escape_default().to_string(),
        false => letter.to_string(),
    };
    text.chars().map(shown).collect()
}
