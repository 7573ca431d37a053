//! The stores' sinks in a pipeline of one's own, against real servers.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};

use redis::Commands;
use tidewheel::connectors::stores::{Owner, Postgres, Redis, RedisValue, Rows, Table};
use tidewheel::prelude::*;

#[test]
fn upserts_and_deletions_leave_just_the_current_rows_and_keys() {
    let mut servers = Command::new("./test");
    let mut servers = servers.arg("stores").stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let flags = BufReader::new(servers.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let urls: Vec<_> = flags.split(' ').map(|flag| flag.split_once('=').unwrap().1).collect();

    // Each user's current page, by how many are on it. "a" empties, and "b" is deleted and comes again.
    let moves = [(1, "a"), (2, "b"), (1, "c"), (2, "c"), (3, "b"), (4, "it's \"d\"")];
    let moves = (0..).zip(moves).flat_map(|(at, (user, page))| vec![(10 * at, user, page.to_owned()); 2]);
    let (pipeline, owner) = (Pipeline::new(Span::seconds(1)), Owner::new("test").named("own").unwrap());
    let visits = pipeline.read(in_memory([moves.collect::<Vec<(i64, u8, String)>>()]));
    let visits = visits.event_time(|visit| EventTime::from_seconds(visit.0), Watermarks::default());
    let pages = visits.fail_on_rejects().key_by(|visit| visit.1).latest().key_by(|visit| visit.2.clone());
    let counts = pages.count().map(|count| (count.key, count.value as i64)).upserts(|count| count.0.clone());

    let table = Table::new("on \"pages\"").column("users", "bigint").key("page", "text");
    let rows = |Upsert { key, value }: Upsert<String, (String, i64)>, rows: &mut Rows| match value {
        Some((_, users)) => _ = rows.upsert(0).text(&key).integer(users),
        None => _ = rows.delete(0).text(&key),
    };
    let database = Postgres::new(urls[1], &owner).unwrap();
    counts.clone().write(database.sink([table], rows));
    let keys = |page: &String, (_, users): &(String, i64)| {
        vec![(format!("page:{page}"), RedisValue::Text(users.to_string()))]
    };
    counts.write(Redis::new(urls[0], &owner).unwrap().mirror("pages", None, keys));
    pipeline.run(2).unwrap();

    let expected = BTreeMap::from(
        [("b", 1_i64), ("c", 2), ("it's \"d\"", 1)].map(|(page, users)| (page.to_owned(), users)),
    );
    let query = format!("SELECT page, users FROM {}", database.identifier("on \"pages\""));
    let found = postgres::Client::connect(urls[1], postgres::NoTls).unwrap().query(&query, &[]).unwrap();
    assert_eq!(BTreeMap::from_iter(found.iter().map(|row| (row.get(0), row.get(1)))), expected);
    let mut cache = redis::Client::open(urls[0]).unwrap().get_connection().unwrap();
    let keys: Vec<String> = cache.keys("own:page:*").unwrap();
    let found = keys.iter().map(|key| (key["own:page:".len()..].to_owned(), cache.get(key).unwrap()));
    assert_eq!(BTreeMap::from_iter(found), expected);
    drop(servers.stdin.take());
    servers.wait().unwrap();
}
