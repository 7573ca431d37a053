use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;
use crate::{canonical, wire};

const MAX: &str = "99999999999999999999999999999999999999";

fn parse(text: &str) -> Decimal {
    text.parse().unwrap()
}

#[test]
fn text_is_read_exactly_or_refused() {
    let smallest = format!("-0.{}1", "0".repeat(37));
    let cases =
        [("19.90", "19.9"), ("+1.5e3", "1500"), ("-.5E-1", "-0.05"), ("-0.0e99", "0"), ("100", "100")];
    for (text, expected) in cases.into_iter().chain([(MAX, MAX), (&smallest, &smallest)]) {
        assert_eq!(parse(text).to_string(), expected);
    }
    assert_eq!(parse(&format!("1.5{}", "0".repeat(60))), parse("1.5"));
    for text in ["", ".", "1,5", "NaN", "1e", "--1", "1.2.3"] {
        assert_eq!(text.parse::<Decimal>(), Err(ParseDecimalError::Malformed), "{text}");
    }
    for text in ["1e38", "1e-39", "1e2000000000", &format!("{MAX}.5")] {
        assert_eq!(text.parse::<Decimal>(), Err(ParseDecimalError::TooManyDigits), "{text}");
    }
}

#[test]
fn arithmetic_is_exact_and_rounds_halves_away_from_zero() {
    assert_eq!(parse("0.1") + parse("0.2"), parse("0.3"));
    assert_eq!(parse("19.99") * parse("-0.19") - parse("0.0019"), parse("-3.8"));
    assert_eq!([parse("2.345").round(2), parse("-2.345").round(2)], [parse("2.35"), parse("-2.35")]);
    assert_eq!(parse("-2").checked_div(parse("0.3"), 3), Some(parse("-6.667")));
    assert_eq!([parse("1").checked_div(Decimal::ZERO, 2), parse(MAX).checked_add(parse("1"))], [None; 2]);
    assert_eq!(format!("{:.2} {:>6.1} {:.0}", parse("4"), parse("-0.25"), parse("0.5")), "4.00   -0.3 1");
}

#[test]
fn a_total_may_overflow_on_the_way_and_a_mean_is_rounded() {
    let mut total = DecimalTotal::default();
    total.add(parse(MAX), 100);
    assert_eq!(total.get_sum(), None);
    total.add(parse("-0.5"), 4);
    total.add(parse(MAX), -100);
    assert_eq!(
        (total.get_sum(), total.get_mean(3)),
        (Some(parse("-2")), Some(parse("-0.666666666666666667")))
    );
}

#[test]
fn encodings_keep_the_value_and_its_order() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut generate =
        || Decimal::new(rng.random::<i128>() >> rng.random_range(2..128), rng.random_range(0..=38)).unwrap();
    for _ in 0..2_000 {
        let (first, second) = (generate(), generate());
        assert_eq!(canonical::compare(&first, &second), first.cmp(&second), "{first} {second}");
        assert_eq!(wire::from_bytes::<Decimal>(&wire::to_bytes(&first).unwrap()).unwrap(), first);
        assert_eq!(serde_json::to_string(&first).unwrap(), first.to_string());
        assert_eq!(serde_json::from_str::<Decimal>(&first.to_string()).unwrap(), first);
        assert_eq!(serde_json::from_value::<Decimal>(serde_json::json!(first)).unwrap(), first);
    }
    assert!(serde_json::from_value::<Decimal>(serde_json::json!(1234567890123456.8)).is_err());
}
