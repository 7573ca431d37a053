//! Files of any format, into and out of a pipeline's own types.

use serde::{Deserialize, Serialize};
use tidewheel::Data;
use tidewheel::prelude::*;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Sale {
    item_id: String,
    price: Option<f64>,
    is_paid: bool,
    at: EventTime,
}

fn sales() -> Vec<Sale> {
    let at = EventTime::from_millis(1_780_315_201_500);
    [("007", None), ("a;\"b\"\n", Some(1234.5))]
        .map(|(id, price)| Sale { item_id: id.into(), price, is_paid: true, at })
        .into()
}

pub fn read<T: Data>(path: &std::path::Path) -> Result<Vec<T>> {
    let pipeline = Pipeline::new(Span::seconds(1));
    let records = pipeline.read(files::records::<T>([path])).without_event_time().fail_on_rejects().collect();
    pipeline.run(2).map(|()| records.take())
}

pub fn write<T: Data>(records: Vec<T>, sink: impl Sink<T>) -> Result<()> {
    let pipeline = Pipeline::new(Span::seconds(1));
    pipeline.read(in_memory([records])).without_event_time().fail_on_rejects().write(sink);
    pipeline.run(2)
}

#[test]
fn an_export_is_read_into_a_struct() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let table = "June\n\nItem ID;Price;Is Paid;AT\n007;NULL;t;2026-06-01 12:00:01.5 UTC\n\"a;\"\"b\"\"\n\";1.234,5;TRUE;2026-06-01 14:00:01.5+02\n";
    for text in [table, &serde_json::to_string_pretty(&sales()).unwrap()] {
        std::fs::write(&file, text).unwrap();
        assert_eq!(read::<Sale>(file.path()).unwrap(), sales());
    }
    std::fs::write(&file, table.replace("1.234,5", "free")).unwrap();
    assert!(
        read::<Sale>(file.path())
            .unwrap_err()
            .to_string()
            .contains("column Price: it is \"free\", not a number")
    );
}

#[test]
fn what_is_written_as_csv_and_parquet_reads_back() {
    let folder = tempfile::tempdir().unwrap();
    write(sales(), files::csv_rows(folder.path().join("a"))).unwrap();
    write(sales(), files::parquet(folder.path().join("b"))).unwrap();
    assert_eq!(read::<Sale>(folder.path()).unwrap(), [sales(), sales()].concat());
}

#[test]
fn a_record_that_fits_no_table_is_refused_and_the_old_file_stays() {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "old").unwrap();
    let mixed = vec![serde_json::json!({"a": 1}), serde_json::json!({"a": {"b": 1}})];
    assert!(
        write(mixed.clone(), files::parquet(&file))
            .unwrap_err()
            .to_string()
            .contains("a: its values are of different kinds")
    );
    assert!(write(vec![1], files::csv_rows(&file)).unwrap_err().to_string().contains("not a struct"));
    assert_eq!(std::fs::read_to_string(&file).unwrap(), "old");
    assert!(
        write(mixed, files::csv_rows(&file))
            .unwrap_err()
            .to_string()
            .contains("it has a.b, and the first had not")
    );
}

#[test]
fn a_struct_reads_past_malformed_columns_and_takes_placeholders_as_none() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let table = b"item_id,price,is_paid,at,Dur\xe9e\n007,NaN,1.0,1780315201500,\xe9\n\"a;\\\"b\\\"\n\",1234.5,1,1780315201500,\n";
    let lines = br#"{"item_id":"007","price":NaN,"is_paid":true,"at":1780315201500,"x":"\x22"}{"item_id":"a;\"b\"\n","price":1234.5,"is_paid":true,"at":1780315201500}"#;
    for contents in [&table[..], lines] {
        std::fs::write(&file, contents).unwrap();
        assert_eq!(read::<Sale>(file.path()).unwrap(), sales());
    }
    std::fs::write(&file, b"item_id,price,is_paid,at\n\xe9,,1,0\n").unwrap();
    assert!(read::<Sale>(file.path()).unwrap_err().to_string().contains("column item_id: it is not UTF-8"));
    std::fs::write(&file, "a,b,c\n0x10,18446744073709551615,-1e3\n").unwrap();
    assert_eq!(read::<(u8, u64, i128)>(file.path()).unwrap(), [(16, u64::MAX, -1000)]);
}
