//! The two archives of a live leaderboard, and what is worked out from them.
//!
//! One has every valid record. The other has what was *counted* of them, pane by pane, repairs included. Both are
//! committed with the boards. So a recount of the first, less the second, is just what the boards lack.

mod copies;
mod counts;
mod recount;
mod reranking;
mod views;

pub use counts::CountsTable;
pub use recount::Recount;
pub(crate) use views::Archiver;
pub use views::{Archived, Sessions, ViewsTable, archived_views, mask_of};

use arrow_array::builder::BinaryBuilder;
use arrow_array::{ArrayRef, StringArray};
use tidewheel_dataflow::Text;

/// Empty texts are null.
fn text_column<'a>(texts: impl ExactSizeIterator<Item = &'a Text>) -> ArrayRef {
    let mut column = BinaryBuilder::with_capacity(texts.len(), 16 * texts.len());
    for text in texts {
        if text.is_empty() {
            column.append_null()
        } else {
            text.with_bytes(|bytes| column.append_value(bytes))
        }
    }
    // Checking all at once is the faster.
    std::sync::Arc::new(StringArray::try_from_binary(column.finish()).expect("texts are UTF-8"))
}

#[inline(always)]
fn text_at(column: &StringArray, row: usize) -> Option<&str> {
    Some(column.value(row)).filter(|text| !text.is_empty())
}
