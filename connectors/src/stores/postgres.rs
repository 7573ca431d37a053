//! PostgreSQL tables as a sink.
//!
//! A batch is one transaction: its rows are copied to temporary tables, and merged from there by key.

use std::io::Write;
use std::sync::Arc;

use postgres::Client;
use tidewheel_dataflow::checkpoint::crash_point;
use tidewheel_dataflow::{Bookmark, Error, Result, Resume, Sink};

use super::postgres_connection::{Connector, failure};
use super::{Line, NoNotes, Owner, name_of, parse_url};
use crate::Health;
use crate::delivery::{Destination, Outbox, Parts};

/// A database. Nothing connects until a pipeline runs.
///
/// ```no_run
/// use tidewheel::connectors::stores::{Owner, Postgres, Rows, Table};
/// use tidewheel::prelude::*;
///
/// # let pipeline = Pipeline::new(Span::seconds(1));
/// # let pages = pipeline.read(in_memory([vec![String::new()]])).without_event_time().fail_on_rejects();
/// let postgres = Postgres::new("postgres://me@localhost/shop", &Owner::new("page counts"))?;
/// let table = Table::new("visits").key("page", "text").column("visits", "bigint");
/// let sink = postgres.sink([table], |upsert: Upsert<String, i64>, rows: &mut Rows| match upsert.value {
///     Some(visits) => _ = rows.upsert(0).text(&upsert.key).integer(visits),
///     None => _ = rows.delete(0).text(&upsert.key),
/// });
/// let counts = pages.key_by(|page| page.clone()).count().upserts(|count| count.key.clone());
/// counts.map(|Upsert { key, value }| Upsert { key, value: value.map(|count| count.value as i64) }).write(sink);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone)]
pub struct Postgres {
    connector: Connector,
    name: String,
    owner: Owner,
    health: Health,
}

/// A table that is made if it is absent. Its key's columns come first.
#[derive(Clone)]
pub struct Table {
    name: String,
    /// Each column's quoted name, and its type.
    columns: Vec<(String, String)>,
    keys: usize,
    rises: Option<String>,
}

fn quoted(name: &str) -> String {
    format!("\"{}\"", name.replace('"', "\"\""))
}

impl Table {
    /// A table without columns yet.
    pub fn new(name: &str) -> Self {
        Self { name: name.into(), columns: Vec::new(), keys: 0, rises: None }
    }

    /// Adds a column of the primary key, of an SQL type.
    pub fn key(mut self, name: &str, kind: &str) -> Self {
        self.columns.insert(self.keys, (quoted(name), kind.into()));
        Self { keys: self.keys + 1, ..self }
    }

    /// Adds another column.
    pub fn column(mut self, name: &str, kind: &str) -> Self {
        self.columns.push((quoted(name), kind.into()));
        self
    }

    /// Has a row replace another only if it is higher in this column.
    pub fn rising(self, column: &str) -> Self {
        Self { rises: Some(quoted(column)), ..self }
    }

    fn list(&self, places: impl std::ops::RangeBounds<usize>, form: impl Fn(&str, &str) -> String) -> String {
        let columns = self.columns.iter().enumerate().filter(|(place, _)| places.contains(place));
        columns.map(|(_, (name, kind))| form(name, kind)).collect::<Vec<_>>().join(", ")
    }

    fn definitions(&self) -> String {
        self.list(.., |name, kind| format!("{name} {kind}"))
    }

    /// Applies the last line that `staged` has for each key.
    fn merge(&self, table: &str, staged: &str) -> String {
        let of = |owner: &'static str| move |name: &str, _: &str| format!("{owner}{name}");
        let (all, keys) = (self.list(.., of("")), self.list(..self.keys, of("")));
        let last =
            format!("(SELECT DISTINCT ON ({keys}) * FROM {staged} ORDER BY {keys}, _line DESC) AS new");
        let is_change = self.rises.as_ref().map_or_else(
            || {
                format!(
                    "ROW({}) IS DISTINCT FROM ROW({})",
                    self.list(.., of("old.")),
                    self.list(.., of("excluded."))
                )
            },
            |column| format!("old.{column} < excluded.{column}"),
        );
        format!(
            "DELETE FROM {table} AS old WHERE ({old_keys}) IN (SELECT {keys} FROM {staged} WHERE _gone);
             INSERT INTO {table} AS old ({all}) SELECT {all} FROM {last} WHERE NOT _gone
             ON CONFLICT ({keys}) DO UPDATE SET {} WHERE {is_change}",
            self.list(.., |name, _| format!("{name} = excluded.{name}")),
            old_keys = self.list(..self.keys, of("old.")),
        )
    }
}

/// Takes the rows that a record becomes. A table goes by its place among the sink's.
pub struct Rows<'a> {
    tables: &'a [Table],
    bytes: &'a mut Vec<u8>,
}

impl Rows<'_> {
    /// Adds a row, in place of any that has its key.
    pub fn upsert(&mut self, table: usize) -> Line<'_> {
        self.line(table, 'f')
    }

    /// Deletes the row with the key that is then given.
    pub fn delete(&mut self, table: usize) -> Line<'_> {
        self.line(table, 't')
    }

    fn line(&mut self, table: usize, is_gone: char) -> Line<'_> {
        write!(self.bytes, "{table}\t{is_gone}").expect("writing to memory");
        Line::new(self.bytes, self.tables[table].columns.len(), "\u{fffd}")
    }
}

impl Postgres {
    /// The database at `postgres://USER:PASSWORD@HOST:PORT/DATABASE?sslmode=…`.
    pub fn new(url: &str, owner: &Owner) -> Result<Self> {
        let url = parse_url("PostgreSQL", url, &["postgres", "postgresql"])?;
        let name = name_of("PostgreSQL", &url);
        Ok(Self { connector: Connector::new(url)?, name, owner: owner.clone(), health: Health::default() })
    }

    /// How delivery is going.
    pub fn health(&self) -> &Health {
        &self.health
    }

    /// What a table or a view of this job is called in SQL.
    pub fn identifier(&self, name: &str) -> String {
        quoted(&self.owner.prefixed('_', name))
    }

    /// Writes the rows that `encode` makes of each record, all in one transaction.
    pub fn sink<T>(
        &self,
        tables: impl Into<Arc<[Table]>>,
        encode: impl Fn(T, &mut Rows<'_>) + Send + 'static,
    ) -> PostgresSink<T> {
        let outbox = Outbox::new(self.name.clone(), self.health.clone());
        let tables = Tables { postgres: self.clone(), tables: tables.into(), views: Vec::new() };
        PostgresSink { tables, encode: Box::new(encode), outbox }
    }
}

type Encode<T> = Box<dyn Fn(T, &mut Rows<'_>) + Send>;

/// The sink of [`Postgres::sink`].
pub struct PostgresSink<T> {
    tables: Tables,
    encode: Encode<T>,
    outbox: Outbox<Session>,
}

impl<T> PostgresSink<T> {
    /// Also makes a view, if it is absent.
    pub fn with_view(mut self, name: &str, query: &str) -> Self {
        self.tables.views.push((name.into(), query.into()));
        self
    }
}

impl<T: 'static> Sink<T> for PostgresSink<T> {
    fn resume(&mut self, from: Resume) -> Result<()> {
        self.outbox.resume(from)
    }

    fn open(&mut self) -> Result<()> {
        if self.tables.tables.is_empty() || self.tables.tables.iter().any(|table| table.keys == 0) {
            return Err(Error::Plan("a PostgreSQL sink needs tables that each have a key".into()));
        }
        self.outbox.open(Session { tables: self.tables.clone(), client: None }, |_, _| ())
    }

    fn write(&mut self, record: T) -> Result<()> {
        (self.encode)(record, &mut Rows { tables: &self.tables.tables, bytes: &mut self.outbox.gathered });
        self.outbox.flush(false)
    }

    fn flush(&mut self) -> Result<()> {
        self.outbox.flush(self.outbox.is_idle())
    }

    fn awaits_commits(&self) -> bool {
        !self.outbox.gathered.is_empty()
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

#[derive(Clone)]
struct Tables {
    postgres: Postgres,
    tables: Arc<[Table]>,
    views: Vec<(String, String)>,
}

struct Session {
    tables: Tables,
    client: Option<Client>,
}

impl Tables {
    /// Makes what is absent, and fails if it is another job's.
    fn prepare(&self) -> Result<Client> {
        let (Self { postgres, tables, views }, mut client) = (self, self.postgres.connector.connect()?);
        let tables = tables.iter().map(|table| {
            let keys = table.list(..table.keys, |name, _| name.into());
            (
                "TABLE",
                postgres.identifier(&table.name),
                format!("({}, PRIMARY KEY ({keys}))", table.definitions()),
            )
        });
        let views =
            views.iter().map(|(name, query)| ("VIEW", postgres.identifier(name), format!("AS {query}")));
        let jobs = ("TABLE", "tidewheel_jobs".into(), "(subject text PRIMARY KEY, job text NOT NULL)".into());
        let mut transaction = client.transaction().map_err(failure)?;
        // Two jobs that start at once would both find the table of jobs absent.
        transaction
            .batch_execute("SELECT pg_advisory_xact_lock(hashtext('tidewheel_jobs'))")
            .map_err(failure)?;
        for (place, (kind, name, definition)) in [jobs].into_iter().chain(tables).chain(views).enumerate() {
            let found =
                transaction.query_one("SELECT to_regclass($1) IS NOT NULL", &[&name]).map_err(failure)?;
            if !found.get::<_, bool>(0) {
                transaction.batch_execute(&format!("CREATE {kind} {name} {definition}")).map_err(failure)?;
                if place == 1 {
                    let release = "DELETE FROM tidewheel_jobs WHERE subject = $1";
                    transaction.execute(release, &[&self.subject()]).map_err(failure)?;
                }
            }
        }
        let found =
            transaction.query_opt("SELECT job FROM tidewheel_jobs WHERE subject = $1", &[&self.subject()]);
        let found = found.map_err(failure)?;
        postgres.owner.check(&self.subject(), found.as_ref().map(|row| row.get(0)))?;
        for table in self.tables.iter() {
            // This finds a table of that name that is something else, and missing privileges.
            let (name, columns) = (postgres.identifier(&table.name), table.list(.., |name, _| name.into()));
            let trial = format!("INSERT INTO {name} ({columns}) SELECT {columns} FROM {name} WHERE false");
            let unfit = |cause| Error::State(format!("the table {name} does not fit: {}", failure(cause)));
            transaction.batch_execute(&trial).map_err(unfit)?;
        }
        transaction.commit().map_err(failure)?;
        Ok(client)
    }

    fn subject(&self) -> String {
        self.postgres.owner.prefixed('_', &self.tables[0].name)
    }

    fn write(&self, client: &mut Client, lines: &[u8]) -> Result<()> {
        let (owner, mut transaction) = (&self.postgres.owner, client.transaction().map_err(failure)?);
        // The lock on this row also keeps the transaction of a killed process from overtaking this one.
        let claim = "INSERT INTO tidewheel_jobs AS jobs VALUES ($1, $2)
                     ON CONFLICT (subject) DO UPDATE SET job = jobs.job RETURNING job";
        let found = transaction.query_one(claim, &[&self.subject(), &owner.id]).map_err(failure)?;
        owner.check(&self.subject(), Some(found.get(0)))?;
        for (place, table) in self.tables.iter().enumerate() {
            let (prefix, staged) = (format!("{place}\t"), format!("tidewheel_staged_{place}"));
            let own = lines
                .split_inclusive(|byte| *byte == b'\n')
                .filter_map(|it| it.strip_prefix(prefix.as_bytes()));
            let mut own = own.enumerate().peekable();
            if own.peek().is_none() {
                continue;
            }
            let columns = format!("_line bigint, _gone boolean, {}", table.definitions());
            let stage = format!("CREATE TEMP TABLE IF NOT EXISTS {staged} ({columns}) ON COMMIT DELETE ROWS");
            transaction.batch_execute(&stage).map_err(failure)?;
            let mut copy = transaction.copy_in(&format!("COPY {staged} FROM STDIN")).map_err(failure)?;
            own.try_for_each(|(number, line)| write!(copy, "{number}\t").and_then(|()| copy.write_all(line)))
                .map_err(|cause| Error::Unreachable(cause.to_string()))?;
            copy.finish().map_err(failure)?;
            crash_point("postgres-copied");
            transaction
                .batch_execute(&table.merge(&self.postgres.identifier(&table.name), &staged))
                .map_err(failure)?;
        }
        transaction.commit().map_err(failure)
    }
}

impl Session {
    /// A connection that has failed is not used again.
    fn with_client(&mut self, work: impl FnOnce(&Tables, &mut Client) -> Result<()>) -> Result<()> {
        let mut client = self.client.take().map_or_else(|| self.tables.prepare(), Ok)?;
        work(&self.tables, &mut client).map(|()| self.client = Some(client))
    }
}

impl Destination for Session {
    type Batch = Parts;
    type Notes = NoNotes;

    fn check(&mut self) -> Result<()> {
        self.idle()
    }

    fn deliver(&mut self, _: u64, batch: &Parts, _: &mut NoNotes) -> Result<()> {
        self.with_client(|tables, client| tables.write(client, &batch.read()?.concat()))
    }

    fn idle(&mut self) -> Result<()> {
        self.with_client(|_, client| client.batch_execute("").map_err(failure))
    }
}
