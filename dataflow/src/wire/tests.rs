use std::collections::{BTreeMap, HashMap, HashSet};
use std::net::IpAddr;

use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;
use crate::{EventTime, Text};

#[derive(Debug, PartialEq, Serialize, Deserialize)]
enum Plain {
    Unit,
    Numbers(u64, i64, i128, f32),
    Nested(Option<Option<()>>),
    Named {
        #[serde(default, skip_serializing_if = "Option::is_none")]
        sometimes: Option<char>,
        #[serde(alias = "other")]
        map: BTreeMap<(u8, bool), String>,
    },
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type")]
enum Tagged {
    Visit {
        from: IpAddr,
        at: EventTime,
        page: Text,
        #[serde(flatten)]
        rest: BTreeMap<String, Untagged>,
    },
    Nothing,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
enum Untagged {
    Number(i64),
    Point { x: f64, kind: Result<u8, ()> },
}

#[test]
fn every_kind_of_serde_type_reads_back() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(1);
    let mut sample = |_| {
        let (bits, text) =
            (rng.random::<u64>() >> rng.random_range(0..64), "é\0a".repeat(rng.random_range(0..20)));
        let signed = bits as i64 ^ -i64::from(rng.random::<bool>());
        let plain = match rng.random_range(0..4) {
            0 => Plain::Unit,
            1 => Plain::Numbers(bits, signed, i128::from(signed) << rng.random_range(0..64), rng.random()),
            2 => Plain::Nested(*[None, Some(None), Some(Some(()))].choose(&mut rng).unwrap()),
            _ => Plain::Named { sometimes: text.chars().next(), map: [((1, true), text.clone())].into() },
        };
        let rest =
            [("a".into(), Untagged::Number(signed)), ("b".into(), Untagged::Point { x: 0.5, kind: Ok(1) })];
        let (from, at) = ([10, 0, 0, 1].into(), EventTime::from_millis(signed));
        let visit = Tagged::Visit { from, at, page: Text::new(&text), rest: rest.into() };
        (plain, if rng.random() { visit } else { Tagged::Nothing }, Text::new(&text), at)
    };
    for count in 0..100 {
        let values: Vec<_> = (0..count).map(&mut sample).collect();
        assert_eq!(
            from_bytes::<Vec<(Plain, Tagged, Text, EventTime)>>(&to_bytes(&values).unwrap()).unwrap(),
            values
        );
    }
}

#[test]
fn a_stored_struct_may_gain_lose_reorder_and_widen_fields() {
    #[derive(Serialize)]
    struct Old {
        count: u8,
        gone: Vec<Plain>,
        name: &'static str,
    }
    #[derive(Debug, PartialEq, Deserialize)]
    struct New {
        name: Option<String>,
        count: i64,
        #[serde(default)]
        added: bool,
    }
    let old = to_bytes(&Old { count: 3, gone: vec![Plain::Unit, Plain::Nested(None)], name: "a" }).unwrap();
    assert_eq!(from_bytes::<New>(&old).unwrap(), New { name: Some("a".into()), count: 3, added: false });
}

#[test]
fn damaged_bytes_give_an_error_or_a_value_but_no_panic() {
    let bytes =
        to_bytes(&(Plain::Named { sometimes: Some('é'), map: BTreeMap::new() }, Text::new("é"))).unwrap();
    let mut errors = 0;
    for (at, byte) in (0..bytes.len()).flat_map(|at| (0..=255).map(move |byte| (at, byte))) {
        let mut damaged = bytes.clone();
        damaged[at] = byte;
        errors +=
            usize::from(from_bytes::<(Plain, Text)>(&damaged).map(|(_, text)| text.to_string()).is_err());
    }
    assert!(errors > bytes.len() * 128);
}

#[test]
fn a_type_that_converts_its_input_is_found_out() {
    fn in_cents<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
        u64::deserialize(deserializer).map(|whole| whole * 100)
    }
    #[derive(Serialize, Deserialize)]
    struct Price(#[serde(deserialize_with = "in_cents")] u64);

    assert!(check_round_trip::<Price>(&Price(1)).unwrap_err().to_string().contains("Price"));
    check_round_trip::<HashSet<u32>>(&(0..100).collect::<HashSet<u32>>()).unwrap();
}

#[test]
fn a_type_that_swaps_two_fields_is_detected() {
    #[derive(Serialize, Deserialize)]
    struct Transfer {
        #[serde(rename(deserialize = "to"))]
        from: u8,
        #[serde(rename(deserialize = "from"))]
        to: u8,
    }
    #[derive(Serialize, Deserialize)]
    struct Reversed(#[serde(deserialize_with = "read_reversed")] Vec<u8>);
    fn read_reversed<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<u8>, D::Error> {
        Vec::deserialize(deserializer).map(|items| items.into_iter().rev().collect())
    }
    #[derive(Clone, Serialize, Deserialize)]
    #[serde(from = "(u8, u8)", into = "(u8, u8)")]
    struct Point(u8, u8);
    impl From<(u8, u8)> for Point {
        fn from((y, x): (u8, u8)) -> Self {
            Self(x, y)
        }
    }
    impl From<Point> for (u8, u8) {
        fn from(Point(x, y): Point) -> Self {
            (x, y)
        }
    }

    assert!(check_round_trip::<Point>(&Point(1, 2)).is_err());
    assert!(check_round_trip::<Reversed>(&Reversed(vec![1, 2])).is_err());
    assert!(
        check_round_trip::<HashMap<u8, Point>>(&HashMap::from([(1, Point(1, 2)), (2, Point(2, 1))])).is_err()
    );
    assert!(check_round_trip::<Transfer>(&Transfer { from: 1, to: 2 }).is_err());
    let nested = HashMap::<u32, HashSet<u32>>::from_iter((0..20).map(|key| (key, (0..key).collect())));
    check_round_trip::<HashMap<u32, HashSet<u32>>>(&nested).unwrap();
}

/// Reads `stored` as a `T`, and returns the error message if that fails.
fn read_stored<T: Serialize + DeserializeOwned>(
    stored: &impl Serialize,
    dropped: &[&str],
) -> Result<T, String> {
    let (bytes, check) =
        (to_bytes(stored).unwrap(), FieldCheck::new(dropped.iter().map(|name| name.to_string())));
    let (values, names) = Names::split_off(&bytes).unwrap();
    Decoder::new(values, &names).take_stored(Some(&check)).map_err(|error| error.to_string())
}

#[test]
fn a_stored_field_that_is_not_read_is_refused_in_plain_flattened_and_tagged_types() {
    #[derive(Serialize, Deserialize)]
    struct Old {
        total: u8,
    }
    #[derive(Serialize, Deserialize)]
    struct Renamed {
        #[serde(default)]
        sum: u8,
    }
    #[derive(Serialize, Deserialize)]
    struct Aliased {
        #[serde(default, alias = "total")]
        sum: u8,
    }
    #[derive(Serialize, Deserialize)]
    struct Nested<T> {
        total: u8,
        inner: Vec<T>,
    }
    #[derive(Serialize, Deserialize)]
    struct Flattened<T> {
        #[serde(flatten)]
        inner: T,
    }
    #[derive(Serialize, Deserialize)]
    #[serde(tag = "type")]
    enum Tagged<T> {
        Only(T),
    }
    macro_rules! assert_checked {
        ($wrapper:ident, $stored:expr) => {
            let error = read_stored::<$wrapper<Renamed>>(&$stored, &[]).err().unwrap();
            assert!(error.contains("data in `total`") && error.contains("--drop-field total"), "{error}");
            assert_eq!(read_stored::<$wrapper<Renamed>>(&$stored, &["total"]).err(), None);
            assert_eq!(read_stored::<$wrapper<Aliased>>(&$stored, &[]).err(), None);
            assert_eq!(read_stored::<$wrapper<Old>>(&$stored, &[]).err(), None);
        };
    }
    for total in [0, 7] {
        assert_checked!(Option, Some(Old { total }));
        assert_checked!(Nested, Nested { total, inner: vec![Old { total }, Old { total }] });
        assert_checked!(Flattened, Flattened { inner: Old { total } });
        assert_checked!(Tagged, Tagged::Only(Old { total }));
    }
    assert!(read_stored::<Old>(&Renamed { sum: 1 }, &["sum"]).err().unwrap().contains("`#[serde(default)]`"));
}
