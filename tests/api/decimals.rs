//! Decimals stay exact from any format, through operators, to any format.

use serde::{Deserialize, Serialize};
use tidewheel::prelude::*;
use tidewheel::testing::results;

use crate::formats::{read, write};

const AMOUNTS: [&str; 4] = ["12345678901234567.89", "-0.1", "100", "123456789012345678901234567"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Payment<T> {
    amount: T,
}

#[derive(Clone, Serialize, Deserialize)]
struct Flattened {
    #[serde(flatten)]
    payment: Payment<Decimal>,
}

fn create_payments(amounts: &[&str]) -> Vec<Payment<Decimal>> {
    amounts.iter().map(|amount| Payment { amount: amount.parse().unwrap() }).collect()
}

#[test]
fn each_format_reads_and_writes_every_digit() {
    let (directory, payments) = (tempfile::tempdir().unwrap(), create_payments(&AMOUNTS));
    let [json, csv, parquet, quoted, european] =
        ["json", "csv", "parquet", "quoted", "european"].map(|name| directory.path().join(name));
    write(payments.clone(), files::json_lines(&json)).unwrap();
    write(payments.clone(), files::csv_rows(&csv)).unwrap();
    write(payments.clone(), files::parquet(&parquet)).unwrap();
    assert_eq!(
        std::fs::read_to_string(&json).unwrap(),
        AMOUNTS.map(|amount| format!("{{\"amount\":{amount}}}\n")).concat()
    );
    assert_eq!(std::fs::read_to_string(&csv).unwrap(), format!("\"amount\"\n{}\n", AMOUNTS.join("\n")));
    std::fs::write(
        &quoted,
        AMOUNTS.map(|amount| format!("{{\"\\u00e9\":NaN,\"amount\":\"{amount}\"}}")).concat(),
    )
    .unwrap();
    std::fs::write(&european, format!("amount;x\n{};\n", AMOUNTS.join(";\n").replace('.', ","))).unwrap();

    for path in [&json, &csv, &parquet, &quoted, &european] {
        assert_eq!(read::<Payment<Decimal>>(path).unwrap(), payments, "{path:?}");
        let third_party = read::<Payment<rust_decimal::Decimal>>(path).unwrap();
        assert_eq!(
            Vec::from_iter(third_party.iter().map(|it| it.amount.normalize().to_string())),
            AMOUNTS,
            "{path:?}"
        );
    }
    for path in [&json, &csv, &parquet] {
        assert_eq!(
            Vec::from_iter(read::<Flattened>(path).unwrap().into_iter().map(|it| it.payment)),
            payments,
            "{path:?}"
        );
    }
    // A column of text would not read as a float.
    assert_eq!(read::<Payment<f64>>(&parquet).unwrap()[1].amount, -0.1);
}

#[test]
fn parquet_holds_the_largest_and_the_smallest_decimal_in_one_column() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let (largest, smallest) = ("9".repeat(38), format!("-0.{}1", "0".repeat(37)));
    for amounts in [&[&*largest][..], &[&smallest], &[&largest, &smallest]] {
        write(create_payments(amounts), files::parquet(&file)).unwrap();
        assert_eq!(read::<Payment<Decimal>>(file.path()).unwrap(), create_payments(amounts));
    }
    std::fs::write(&file, format!("amount\n{largest}.5\n")).unwrap();
    assert!(read::<Payment<Decimal>>(file.path()).unwrap_err().to_string().contains("38 digits"));
}

#[test]
fn sums_and_means_are_exact() {
    let payments =
        || create_payments(&["12345678901234567.89", "0.1", "0.2"]).into_iter().map(|payment| (0, payment));
    let sums = results(payments(), |all| all.key_by(|_| ()).sum(|payment| payment.amount));
    let means = results(payments(), |all| all.key_by(|_| ()).mean(|payment| payment.amount));
    assert_eq!(
        [sums[0].value.to_string(), means[0].value.to_string()],
        ["12345678901234568.19", "4115226300411522.73"]
    );
}
