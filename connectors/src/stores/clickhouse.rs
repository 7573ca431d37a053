//! ClickHouse as a sink of sums, over its HTTP interface.

use std::io::Write;
use std::time::Duration;

use bytes::Bytes;
use reqwest::StatusCode;
use reqwest::blocking::Client;
use serde::{Deserialize, Serialize};
use serde_bytes::ByteBuf;
use tidewheel_dataflow::checkpoint::crash_point;
use tidewheel_dataflow::{Bookmark, Data, Error, EventTime, Result, Resume, Row, Sink, Stream, Updates};
use url::Url;

use super::clickhouse_sql::{DAY, Sql};
use super::{Line, Owner, Sums, choose_tls_provider, explained, name_of, parse_url, unescaped};
use crate::Health;
use crate::delivery::{Destination, Outbox, Parts, emptied};

const CONNECT_PATIENCE: Duration = Duration::from_secs(10);
const QUERY_PATIENCE: Duration = Duration::from_secs(600);
/// How long staged changes are kept, and so how far back a savepoint may be.
const KEPT_DAYS: u64 = 7;
/// How often to ask again while the query before has yet to end, and after how long.
const TURNS: (u32, Duration) = (100, Duration::from_millis(50));

/// A database. Nothing connects until a pipeline runs.
///
/// ```no_run
/// use tidewheel::connectors::stores::{ClickHouse, Owner, Sums};
/// use tidewheel::prelude::*;
///
/// # let pipeline = Pipeline::new(Span::seconds(1));
/// # let visits = pipeline.read(in_memory([vec![(String::new(), String::new())]])).without_event_time().fail_on_rejects();
/// let clickhouse = ClickHouse::new("http://localhost:8123/shop", &Owner::new("page counts"))?;
/// let sums = Sums::new("visits", &[("site", "String"), ("page", "String")]);
/// let sums = sums.by("page_visits", &["site", "page"]).by("site_visits", &["site"]);
/// clickhouse.write_sums(visits, sums, |(site, page), _, line| _ = line.text(site).text(page));
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct ClickHouse {
    /// Without the user, the password and the database.
    url: Url,
    login: (String, Option<String>),
    database: String,
    name: String,
    owner: Owner,
    health: Health,
}

impl ClickHouse {
    /// The database at `http://USER:PASSWORD@HOST:PORT/DATABASE`, or `https://…`. Parameters are passed on as settings.
    pub fn new(url: &str, owner: &Owner) -> Result<Self> {
        let mut url = parse_url("ClickHouse's HTTP interface", url, &["http", "https"])?;
        let (name, pairs) = (name_of("ClickHouse", &url), url.query_pairs().into_owned().collect::<Vec<_>>());
        let given = |name: &str, in_place: Option<&str>| {
            let parameter = pairs.iter().find(|(key, _)| key == name).map(|(_, value)| value.clone());
            in_place.filter(|text| !text.is_empty()).map(unescaped).or(parameter)
        };
        let login = (
            given("user", Some(url.username())).unwrap_or("default".into()),
            given("password", url.password()),
        );
        let database = given("database", Some(url.path().trim_matches('/'))).unwrap_or("default".into());
        let settings = pairs.iter().filter(|(key, _)| !["user", "password", "database"].contains(&&**key));
        url.query_pairs_mut().clear().extend_pairs(settings);
        url.set_path("");
        url.set_username("").and(url.set_password(None)).expect("an HTTP URL has a host");
        Ok(Self { url, login, database, name, owner: owner.clone(), health: Health::default() })
    }

    /// How delivery is going.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// Adds up the stream's rows, and takes off its retractions. `encode` gets each record with its time, and gives
    /// all the columns of `sums`.
    ///
    /// A run that has no checkpoint to resume from replaces what its job wrote before.
    pub fn write_sums<T: Data>(
        &self,
        stream: Stream<T>,
        sums: Sums,
        encode: impl Fn(&T, EventTime, &mut Line<'_>) + Send + Sync + 'static,
    ) {
        if sums.levels.is_empty() {
            stream.refuse("sums in ClickHouse need a key; give one with `.by(...)`".into());
        }
        let columns = sums.columns.len() + 1;
        let as_lines = move |rows: Vec<Row<T>>| {
            let mut lines = Vec::with_capacity(64 * rows.len());
            for Row { value, time, diff, .. } in rows.iter().filter(|row| row.diff != 0) {
                let mut line = Line::new(&mut lines, columns, r"\0");
                encode(value, *time, &mut line);
                line.integer(*diff);
            }
            vec![Row::computed(ByteBuf::from(lines), EventTime::MIN, 1)]
        };
        let sql = Sql { sums, owner: self.owner.clone(), database: self.database.clone() };
        let sink = SumsSink {
            clickhouse: self.clone(),
            sql,
            outbox: Outbox::new(self.name.clone(), self.health.clone()),
        };
        stream.operator("clickhouse", |rows| {
            rows.map_rows("lines", as_lines).with_updates(Updates::Appends).write(sink)
        });
    }
}

struct SumsSink {
    clickhouse: ClickHouse,
    sql: Sql,
    outbox: Outbox<Session>,
}

impl Sink<ByteBuf> for SumsSink {
    fn is_ordered(&self) -> bool {
        false
    }

    fn resume(&mut self, from: Resume) -> Result<()> {
        self.outbox.resume(from)
    }

    fn open(&mut self) -> Result<()> {
        choose_tls_provider();
        let client = Client::builder().no_proxy().connect_timeout(CONNECT_PATIENCE).timeout(QUERY_PATIENCE);
        let client = client.build().map_err(|cause| Error::connector(explained(&cause)))?;
        let session = Session {
            clickhouse: self.clickhouse.clone(),
            sql: self.sql.clone(),
            client,
            tidied_on: None,
            sent: Bytes::new(),
        };
        self.outbox.open(session, |_, _| ())
    }

    fn write(&mut self, lines: ByteBuf) -> Result<()> {
        self.outbox.gathered.extend_from_slice(&lines);
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        self.outbox.flush(self.outbox.is_idle())
    }

    fn awaits_commits(&self) -> bool {
        self.outbox.is_heavy()
    }

    fn bookmark(&mut self) -> Result<Bookmark> {
        self.outbox.bookmark(self.outbox.is_idle(), (), |_| Ok(()))
    }

    fn end_run(&mut self, is_finished: bool) -> Result<()> {
        self.outbox.end_run(is_finished);
        Ok(())
    }

    fn close(&mut self) -> Result<()> {
        self.outbox.close()
    }
}

struct Session {
    clickhouse: ClickHouse,
    sql: Sql,
    client: Client,
    /// The day of the last batch, unless there has been a failure since.
    tidied_on: Option<u64>,
    /// The last insert, for its memory.
    sent: Bytes,
}

#[derive(Clone, Default, Serialize, Deserialize)]
struct Notes {
    delivered: u64,
}

impl Session {
    fn ask(&self, statement: &str) -> Result<String> {
        self.send(statement.as_bytes().to_vec().into())
    }

    fn number(&self, query: &str) -> Result<u64> {
        let answer = self.ask(query)?;
        answer
            .parse()
            .map_err(|_| Error::State("it does not answer as ClickHouse's HTTP interface does".into()))
    }

    fn send(&self, body: Bytes) -> Result<String> {
        let ClickHouse { url, login: (user, password), database, owner, .. } = &self.clickhouse;
        let mut url = url.clone();
        // The server runs one query of an id at a time, so one that a killed process has left cannot overtake these.
        let id = format!("tidewheel {database} {} {}", self.sql.subject(), owner.id);
        url.query_pairs_mut().append_pair("query_id", &id).append_pair("wait_end_of_query", "1");
        let lost = |cause: reqwest::Error| Error::Unreachable(explained(&cause.without_url()));
        let mut turns = 0..TURNS.0;
        loop {
            let request =
                self.client.post(url.clone()).basic_auth(user, password.as_ref()).body(body.clone());
            let answer = request.send().map_err(lost)?;
            let (status, text) = (answer.status(), answer.text().map_err(lost)?);
            let first_line = format!("{:.500}", text.lines().next().unwrap_or(status.as_str()));
            match status {
                StatusCode::OK => return Ok(text.trim_end().into()),
                _ if text.starts_with("Code: 216") && turns.next().is_some() => std::thread::sleep(TURNS.1),
                _ if text.starts_with("Code: 216") || status > StatusCode::NOT_IMPLEMENTED => {
                    return Err(Error::Unreachable(first_line));
                }
                _ => return Err(Error::State(first_line)),
            }
        }
    }

    /// Inserts the lines, each with its batch and its number.
    fn stage(&mut self, batch: u64, parts: &[Bytes]) -> Result<()> {
        let (mut insert, batch, mut line) = (emptied(&mut self.sent), format!("{batch}\t"), 0_u64);
        insert.reserve(parts.iter().map(Bytes::len).sum::<usize>() * 2);
        writeln!(insert, "{}", self.sql.stage()).expect("writing to memory");
        for lines in parts {
            let mut start = 0;
            for end in memchr::memchr_iter(b'\n', lines) {
                insert.extend_from_slice(batch.as_bytes());
                serde_json::to_writer(&mut insert, &line).expect("writing to memory");
                insert.extend_from_slice(&lines[start..=end]);
                (start, line) = (end + 1, line + 1);
            }
        }
        self.sent = insert.into();
        self.send(self.sent.clone()).map(drop)
    }

    fn run_all(&self, statements: impl IntoIterator<Item = String>) -> Result<()> {
        statements.into_iter().try_for_each(|statement| self.ask(&statement).map(drop))
    }

    /// Says whether this job has written there.
    fn prepare(&self) -> Result<bool> {
        if self.number(&self.sql.count_strangers())? > 0 {
            self.sql.owner.check(&self.sql.subject(), Some(""))?;
        }
        self.run_all(self.sql.create())?;
        let found = Some(self.ask(&self.sql.find_owner())?).filter(|job| !job.is_empty());
        self.sql.owner.check(&self.sql.subject(), found.as_deref()).map(|()| found.is_some())
    }

    /// Deals with batches that this job has no checkpoint of: those of a run without state, or from after a savepoint.
    fn undo_strays(&self, delivered: u64, batch: u64) -> Result<()> {
        let sql = &self.sql;
        if delivered == 0 {
            let first = self.number(&sql.first_batch())?;
            return if first == 0 || first == batch { Ok(()) } else { self.run_all(sql.truncate()) };
        }
        match self.number(&sql.last_batch(&format!("batch > {delivered} AND batch < {batch}")))? {
            0 => Ok(()),
            _ if delivered / DAY + KEPT_DAYS < batch / DAY
                && self.number(&sql.first_batch())? > delivered =>
            {
                Err(Error::State(format!(
                    "the job was set back by more than the {KEPT_DAYS} days that can be undone"
                )))
            }
            // It may have been applied in part.
            last => self.run_all(sql.apply(last).chain([sql.stage_undoing(delivered, batch)])),
        }
    }
}

impl Destination for Session {
    type Batch = Parts;
    type Notes = Notes;

    fn check(&mut self) -> Result<()> {
        self.prepare().map(drop)
    }

    fn deliver(&mut self, number: u64, batch: &Parts, notes: &mut Notes) -> Result<()> {
        let tidied_on = self.tidied_on.take();
        if tidied_on.is_none() && !self.prepare()? {
            self.ask(&self.sql.claim(number)).and_then(|_| self.prepare())?;
        }
        self.undo_strays(notes.delivered, number)?;
        self.stage(number, &batch.read()?)?;
        for statement in self.sql.apply(number) {
            crash_point("clickhouse-applying");
            self.ask(&statement)?;
        }
        while tidied_on != Some(number / DAY)
            && let first @ 1.. = self.number(&self.sql.first_batch())?
            && first / DAY + KEPT_DAYS < number / DAY
        {
            self.ask(&self.sql.forget_day_of(first))?;
        }
        (self.tidied_on, notes.delivered) = (Some(number / DAY), number);
        Ok(())
    }

    fn idle(&mut self) -> Result<()> {
        self.sent = Bytes::new();
        self.ask("SELECT 1").map(drop)
    }
}
