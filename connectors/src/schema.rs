//! How named columns become a record, in any format.

use crate::{TimeFormat, Value};

/// Picks fields from the columns of a file, and builds a record from their values.
///
/// Values borrow from the input, so a record costs no allocation unless it makes one itself.
pub trait Schema: Send + Sync + 'static {
    /// What it builds.
    type Record: Send + 'static;

    /// The column that each field is read from, or `None` for a field that is always absent. One that is
    /// nested has dots in its path. If no column has the very name, [another spelling](crate::is_same_name) will do.
    fn columns(&self) -> &[Option<String>];

    /// Whether a record without this field is invalid. A table's header is known by such columns.
    fn is_required(&self, _field: usize) -> bool {
        false
    }

    /// The field that is read with [`Value::time_in`], if any. A file is refused if the numbers in that field
    /// look like dates or day numbers rather than Unix times.
    fn time_field(&self) -> Option<usize> {
        None
    }

    /// The format that [`Schema::time_field`] is read in.
    fn time_format(&self) -> Option<&TimeFormat> {
        None
    }

    /// Says why the run must end, if the records so far have shown that.
    fn check(&self) -> Result<(), String> {
        Ok(())
    }

    /// Builds a record from one value per field, or says why it is invalid.
    fn record(&self, values: &[Value<'_>]) -> Result<Self::Record, String>;
}
