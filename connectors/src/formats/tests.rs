//! Holds the fast decoders to the libraries' answers.

use rand::prelude::*;
use rand_xoshiro::Xoshiro256PlusPlus;

use super::*;
use crate::value::Kind;
use crate::{Schema, Value};

/// Reads three columns, one of them twice, and shows their values.
struct Shown(Vec<Option<String>>);

impl Default for Shown {
    fn default() -> Self {
        Self(
            [Some("a"), None, Some("b"), Some("a"), Some(LONG_KEY)].map(|name| name.map(String::from)).into(),
        )
    }
}

impl Schema for Shown {
    type Record = String;

    fn columns(&self) -> &[Option<String>] {
        &self.0
    }

    fn record(&self, values: &[Value<'_>]) -> Result<String, String> {
        if values.iter().any(|value| value.kind == Kind::Malformed && !value.is_absent()) {
            return Err("a value is malformed".into());
        }
        let show = |value: &Value<'_>| match value.is_absent() {
            true => "Absent".into(),
            false if matches!(value.kind, Kind::Cell(_) | Kind::QuotedCell(_)) => {
                format!("Text({:?})", value.text)
            }
            false => format!("{:?}({:?})", value.kind, value.text),
        };
        Ok(format!("[{}]", values.iter().map(show).collect::<Vec<_>>().join(", ")))
    }
}

const LONG_KEY: &str = "a key that is longer than one window of bytes";

fn json() -> Columns<Shown> {
    by_schema(Shown::default())
}

fn decode(format: &Columns<Shown>, bytes: &[u8]) -> Vec<(u32, Option<String>)> {
    let decoded = format.decode_chunk(bytes);
    decoded.records.into_iter().map(|parsed| (parsed.position, parsed.record.ok())).collect()
}

fn csv(header: &str) -> Columns<Shown> {
    Columns::new(
        Syntax::Csv(Header::find(header.as_bytes(), &[]).unwrap()),
        Default::default(),
        Vec::new(),
        Default::default(),
    )
}

/// In a `steady` stream, a key mostly has the same value, so that the scanner comes to expect its length.
/// In one that `is_jumbled`, it stops guessing.
fn json_line(rng: &mut impl Rng, steady: Option<usize>, is_jumbled: bool) -> String {
    let keys = ["a", "b", "c", "", r"\u0061", LONG_KEY, "a key that is longer than one window of BYTES"];
    let values = [
        "0",
        "-0",
        "7",
        "1780315201000",
        "-12.50",
        "1e5",
        "1.5E-3",
        "123456789012345678901234567890123456",
        "true",
        "false",
        "null",
        r#""""#,
        r#""x""#,
        r#""naïve 界""#,
        r#""a\"b\\""#,
        r#""\u00e9\n""#,
        r#""\ud800""#,
        r#""https:\/\/example.com\/a\/long\/path\u0026\t""#,
        r#""a string that is longer than one window of bytes""#,
        r#""a string that is longer than the four windows that are looked at together after its first one""#,
        "999999999999999",
        "9999999999999999",
        "[]",
        r#"[1,{"a":"}"}]"#,
        r#"{"b":2}"#,
    ];
    let gap = *["", "", "", " ", "\t "].choose(rng).unwrap();
    let in_order = steady.is_some() || !is_jumbled && rng.random_bool(0.7);
    let members: Vec<_> = (0..rng.random_range(0..if is_jumbled { 16 } else { 5 }))
        .map(|index| {
            let key = if in_order { keys[index] } else { keys.choose(rng).unwrap() };
            let value = match steady.filter(|_| rng.random_bool(0.98)) {
                Some(first) => values[(first + key.len() + index) % values.len()],
                None => values.choose(rng).unwrap(),
            };
            format!("\"{key}\":{gap}{value}")
        })
        .collect();
    let mut line: Vec<char> = format!("{{{}{gap}}}{gap}", members.join(&format!(",{gap}"))).chars().collect();
    while rng.random_bool(if steady.is_some() { 0.1 } else { 0.3 }) {
        let (at, letter) = (rng.random_range(0..line.len()), *br#"{}[]",:\ 0-.e+tx"#.choose(rng).unwrap());
        match rng.random_range(0..4) {
            0 if line.len() > 1 => drop(line.remove(at)),
            1 => line[at] = letter.into(),
            2 => line.insert(at, *['\r', '\t', '\x01', 'é'].choose(rng).unwrap()),
            _ => line.insert(at, letter.into()),
        }
    }
    line.into_iter().collect()
}

#[test]
fn the_json_scanner_agrees_with_serde_json_on_good_and_damaged_lines() {
    let (mut rng, schema) = (Xoshiro256PlusPlus::seed_from_u64(1), Shown::default());
    let mut scanned = 0;
    for round in 0..200 {
        let steady = (round % 2 == 0).then_some(round / 2);
        let lines: Vec<_> = (0..400)
            .map(|_| json_line(&mut rng, steady, round % 4 == 1))
            .filter(|line| !line.trim().is_empty() && find_next_object(line.as_bytes()).is_none())
            .collect();
        let mut keys = json_scanner::Keys::new(names::Slots::new(schema.columns(), &[]));
        for (line, (_, record)) in lines.iter().zip(decode(&json(), lines.join("\n").as_bytes())) {
            let parse = |text: &str| json_lines::parse_line(text, &mut keys, &schema);
            assert_eq!(record, decode_with_repair(line.as_bytes(), repair_json, parse).ok(), "{line}");
            let padded = format!("{line}\n{:128}", "");
            scanned += usize::from(keys.scan(&padded, 0, &mut keys.slots.blank()).is_some());
        }
    }
    assert!(scanned > 20_000, "the scanner took only {scanned} lines");
}

#[test]
fn the_json_deserializer_agrees_with_serde_json_on_good_and_damaged_lines() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    enum Kind {
        #[serde(rename = "x")]
        Unit,
        #[serde(rename = "b")]
        Wrapped(u8),
    }

    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Typed<A, B> {
        a: Option<A>,
        b: Option<B>,
    }

    fn agrees<T: serde::de::DeserializeOwned + PartialEq + std::fmt::Debug>(line: &str) -> usize {
        let fast = json_deserializer::read::<T>(line);
        fast.inspect(|fast| assert_eq!(Some(fast), serde_json::from_str(line).ok().as_ref(), "{line}"))
            .iter()
            .count()
    }

    let (mut rng, mut accepted) = (Xoshiro256PlusPlus::seed_from_u64(4), [0; 5]);
    for _ in 0..60_000 {
        // A shorter one would be left to serde_json.
        let line = format!("{:>16}", json_line(&mut rng, None, false));
        accepted[0] += agrees::<serde_json::Value>(&line);
        accepted[1] += agrees::<Typed<String, u64>>(&line);
        accepted[2] += agrees::<Typed<f64, Kind>>(&line);
        accepted[3] += agrees::<Typed<Vec<serde_json::Value>, i128>>(&line);
        accepted[4] += agrees::<Typed<bool, (u8, Typed<char, ()>)>>(&line);
    }
    assert!(accepted.iter().all(|lines| *lines > 5_000), "it took only {accepted:?} lines");
}

#[test]
fn json_values_keep_their_spelling() {
    let record = decode(&json(), br#"{"a":1e5,"b":"\u00e9","c":[]}"#).remove(0).1.unwrap();
    assert_eq!(record, r#"[Number("1e5"), Absent, Text("é"), Number("1e5"), Absent]"#);
}

#[test]
fn a_line_that_is_not_utf8_is_invalid_and_the_others_are_read() {
    let valid = |records: Vec<(u32, Option<String>)>| -> Vec<_> {
        records.into_iter().map(|(line, record)| (line, record.is_some())).collect()
    };
    let expected = [(1, true), (3, false), (4, true)];
    assert_eq!(valid(decode(&json(), b"{}\n\r\n{\"a\":\"\xff\"}\n{}")), expected);
    assert_eq!(valid(decode(&csv("a,b"), b"1,2\n,\n\xff,2\n1,2")), expected);
}

#[test]
fn a_stray_quote_costs_one_csv_line() {
    let records = decode(&csv("a,b"), b"\"open,1\n5\" disk,2\n\"x,\"\"y\"\"\n\",3\n1,2,3\n\"last,4\nz,5\n");
    let shown = |a: &str, b: &str| Some(format!("[Text({a:?}), Absent, Text({b:?}), Text({a:?}), Absent]"));
    let expected = [
        (1, None),
        (2, shown("5\" disk", "2")),
        (3, shown("x,\"y\"\n", "3")),
        (5, None),
        (6, None),
        (7, shown("z", "5")),
    ];
    assert_eq!(records, expected);
}

#[test]
fn csv_reads_back_what_was_written() {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(2);
    let fields = [
        "",
        "x",
        "12.5",
        "naïve",
        "a,b",
        "say \"hi\"",
        "two\nlines",
        "a field that is longer than one window",
    ];
    let (mut text, mut expected) = (String::new(), Vec::new());
    for _ in 0..5_000 {
        let row = [(); 3].map(|()| *fields[..rng.random_range(2..=fields.len())].choose(&mut rng).unwrap());
        if row != [""; 3] {
            let values = [row[2], "", row[0], row[2], ""].map(Value::of_text);
            expected.push(Shown::default().record(&values).ok());
        }
        let quoted = row.map(|field| match field.contains([',', '"', '\n']) || rng.random_bool(0.05) {
            true => format!("\"{}\"", field.replace('"', "\"\"")),
            false => field.into(),
        });
        text += &(quoted.join(",") + ["\n", "\r\n"].choose(&mut rng).unwrap());
    }
    let records = decode(&csv("b,c,a"), text.as_bytes());
    assert_eq!(records.into_iter().map(|(_, record)| record).collect::<Vec<_>>(), expected);
}

#[test]
fn where_csv_is_cut_into_chunks_makes_no_difference() {
    let (mut rng, format) = (Xoshiro256PlusPlus::seed_from_u64(3), csv("a,b"));
    let records = |bytes: &[u8]| decode(&format, bytes).into_iter().map(|(_, record)| record);
    for _ in 0..20_000 {
        let bytes: Vec<u8> = (0..60).map(|_| *b"xxy,,\"\"\\\n\n\r\xff".choose(&mut rng).unwrap()).collect();
        let (first, second) = bytes.split_at(format.whole_records(&bytes[..rng.random_range(0..60)]));
        assert!(records(first).chain(records(second)).eq(records(&bytes)), "{}", bytes.escape_ascii());
    }
}

#[test]
fn a_malformed_json_value_costs_the_record_only_if_it_is_read() {
    #[derive(Debug, PartialEq, serde::Deserialize)]
    struct Record {
        a: String,
    }
    let values: [&[u8]; 10] = [
        br#""\x22""#,
        br#""it\'s""#,
        b"\"\xe9\"",
        b"\"tab\t\"",
        br#""\u12""#,
        b"Infinity",
        b"-Infinity",
        b"007",
        b"undefined",
        b"[1,NaN]",
    ];
    let expected = decode(&json(), br#"{"a":"x"}"#);
    for value in values {
        let decode_typed =
            |line: &[u8]| by_format(Json::<Record>::default()).decode_chunk(line).records.remove(0).record;
        let unread = [br#"{"c":"#, value, br#","a":"x"}"#].concat();
        assert_eq!(decode(&json(), &unread), expected, "{}", value.escape_ascii());
        assert_eq!(decode_typed(&unread), Ok(Record { a: "x".into() }));
        let read = [br#"{"a":"#, value, b"}"].concat();
        assert!(value.starts_with(b"[") || decode(&json(), &read) == [(1, None)], "{}", value.escape_ascii());
        assert!(decode_typed(&read).is_err());
    }
    assert_eq!(decode(&json(), b"{\"\xe9\":1,\"b\":NaN,\"c\":,\"a\":\"x\"}"), expected);
}

#[test]
fn objects_that_share_a_line_are_separate_records_wherever_a_chunk_ends() {
    let text = br#"{"a":"}{"}{"a":2} {"a":3,"c":NaN}{"a":"#;
    let expected = decode(
        &json(),
        br#"{"a":"}{"}
{"a":2}
{"a":3}
{"a":"#,
    );
    let get_records = |bytes: &[u8]| decode(&json(), bytes).into_iter().map(|(_, record)| record);
    for length in 0..text.len() {
        let (first, second) = text.split_at(json().whole_records(&text[..length]));
        assert!(
            get_records(first)
                .chain(get_records(second))
                .eq(expected.iter().map(|(_, record)| record.clone()))
        );
    }
    let mut messages = Messages::default();
    messages.push(br#"{"a":1}{"a":2}"#);
    let decoded = by_format(Json::<serde_json::Value>::default()).decode_messages(&messages).records;
    assert_eq!(
        Vec::from_iter(decoded.iter().map(|parsed| (parsed.position, parsed.extent.clone()))),
        [(1, 0..7), (1, 7..14)]
    );
}

#[test]
fn a_csv_column_that_is_not_read_may_hold_anything() {
    let fields: [&[u8]; 9] = [
        br#""The \"best\", so far""#,
        br#""12\"""#,
        br#""C:\dir\""#,
        br#""C:\\dir\\""#,
        br#""a\",b""#,
        b"\"two\n\\\"lines\\\"\"",
        br"a\,b",
        b"Caf\xe9",
        br#""Weird" Al"#,
    ];
    let (format, get_records) = (csv("a,c,b"), |records: Vec<(u32, Option<String>)>| {
        Vec::from_iter(records.into_iter().map(|it| it.1))
    });
    let expected = get_records(decode(&format, b"1,,2\n3,,4\n5,,6\n"));
    for (first, second) in fields.iter().flat_map(|first| fields.iter().map(move |second| (first, second))) {
        let text = [b"1,", *first, b",2\n3,", second, b",4\n5,\"\",6\n"].concat();
        assert_eq!(get_records(decode(&format, &text)), expected, "{}", text.escape_ascii());
    }
    assert_eq!(decode(&format, br#""say \"hi\"",,2"#), decode(&format, br#""say ""hi""",,2"#));
}
