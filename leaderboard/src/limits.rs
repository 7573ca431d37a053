//! The maximum lengths of a record's fields.

use tidewheel_connectors::Value;

use crate::Field;
use crate::view::Unusable;

/// The bytes of an id. PostgreSQL's indexes take little more.
const LONGEST_ID: usize = 2048;
/// The most bytes in a region or a category.
pub const LONGEST_LABEL: usize = 256;

#[cold]
pub(crate) fn check_lengths(values: &[Value<'_>]) -> Result<(), Unusable> {
    Field::ALL.into_iter().zip(values).try_for_each(|(field, value)| match field {
        Field::VideoId | Field::EventId | Field::SessionId if value.len() > LONGEST_ID => {
            Err((field, "text of at most 2,048 bytes"))
        }
        Field::Region | Field::Category if value.len() > LONGEST_LABEL => {
            Err((field, "text of at most 256 bytes"))
        }
        _ => Ok(()),
    })
}
