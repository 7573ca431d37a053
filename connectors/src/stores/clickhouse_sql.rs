//! The tables that hold sums in ClickHouse, and the statements that keep them exact.
//!
//! A `SummingMergeTree` would count a repeated insert twice. So a batch's changes are first staged under its number,
//! where a repeat replaces them. Each key that they touch then gets its new total as a row of that number, unless
//! it has one already. The views read those totals with `FINAL`.

use super::Owner;

/// Batches are numbered by the clock, in milliseconds.
pub(super) const DAY: u64 = 86_400_000;

/// A table whose rows each have the sum of a key, and coarser ones that are rolled up from the same changes.
#[derive(Clone)]
pub struct Sums {
    /// Each level's name, and the columns of its key. The first is the finest.
    pub(super) levels: Vec<(String, Vec<String>)>,
    pub(super) columns: Vec<(String, String)>,
    sum: String,
}

fn quoted(name: &str) -> String {
    format!("`{}`", name.replace('\\', r"\\").replace('`', r"\`"))
}

fn literal(text: &str) -> String {
    format!("'{}'", text.replace('\\', r"\\").replace('\'', r"\'"))
}

impl Sums {
    /// Sums in a column called `sum`, of records that have `columns`, each a name and a ClickHouse type.
    pub fn new(sum: &str, columns: &[(&str, &str)]) -> Self {
        let columns = columns.iter().map(|(name, kind)| (quoted(name), (*kind).into())).collect();
        Self { levels: Vec::new(), columns, sum: quoted(sum) }
    }

    /// Adds a view that has the sums by some of the columns.
    pub fn by(mut self, name: &str, key: &[&str]) -> Self {
        self.levels.push((name.into(), key.iter().copied().map(quoted).collect()));
        self
    }
}

/// The statements for one job's sums in one database.
#[derive(Clone)]
pub(super) struct Sql {
    pub sums: Sums,
    pub owner: Owner,
    pub database: String,
}

impl Sql {
    pub fn subject(&self) -> String {
        self.owner.prefixed('_', &self.sums.levels[0].0)
    }

    fn table(&self, level: &str, suffix: &str) -> String {
        format!("{}.{}", quoted(&self.database), quoted(&(self.owner.prefixed('_', level) + suffix)))
    }

    fn changes(&self) -> String {
        self.table(&self.sums.levels[0].0, "_changes")
    }

    fn owners(&self) -> String {
        self.table(&self.sums.levels[0].0, "_job")
    }

    fn definitions(&self, is_wanted: impl Fn(&String) -> bool) -> String {
        let columns = self.sums.columns.iter().filter(|(name, _)| is_wanted(name));
        columns.map(|(name, kind)| format!("{name} {kind}, ")).collect::<String>() + &self.sums.sum + " Int64"
    }

    /// How many of the views' names are taken by something else.
    pub fn count_strangers(&self) -> String {
        let names = self.sums.levels.iter().map(|(name, _)| literal(&self.owner.prefixed('_', name)));
        let (database, names) = (literal(&self.database), names.collect::<Vec<_>>().join(", "));
        format!(
            "SELECT count() FROM system.tables WHERE database = {database} AND name IN ({names}) AND engine != 'View'"
        )
    }

    pub fn create(&self) -> Vec<String> {
        let (sum, create) = (&self.sums.sum, "CREATE TABLE IF NOT EXISTS");
        let mut all = vec![
            format!(
                "{create} {} (since UInt64, job String) ENGINE = MergeTree() ORDER BY since",
                self.owners()
            ),
            format!(
                "{create} {} (batch UInt64, line UInt64, {}) ENGINE = ReplacingMergeTree() \
                 PARTITION BY intDiv(batch, {DAY}) ORDER BY (batch, line)",
                self.changes(),
                self.definitions(|_| true)
            ),
        ];
        for (name, key) in &self.sums.levels {
            let (totals, columns, key) =
                (self.table(name, "_totals"), self.definitions(|it| key.contains(it)), key.join(", "));
            all.push(format!("{create} {totals} ({columns}, batch UInt64) ENGINE = ReplacingMergeTree(batch) ORDER BY ({key})"));
            let view = self.table(name, "");
            all.push(format!(
                "CREATE VIEW IF NOT EXISTS {view} AS SELECT {key}, {sum} FROM {totals} FINAL WHERE {sum} != 0"
            ));
        }
        all
    }

    pub fn find_owner(&self) -> String {
        format!("SELECT job FROM {} ORDER BY since, job LIMIT 1 FORMAT TabSeparatedRaw", self.owners())
    }

    pub fn claim(&self, batch: u64) -> String {
        format!("INSERT INTO {} VALUES ({batch}, {})", self.owners(), literal(&self.owner.id))
    }

    /// The last staged batch that meets a condition, or 0.
    pub fn last_batch(&self, condition: &str) -> String {
        format!("SELECT max(batch) FROM {} WHERE {condition}", self.changes())
    }

    pub fn first_batch(&self) -> String {
        format!("SELECT min(batch) FROM {}", self.changes())
    }

    /// The changes go last, since they show that this is still to be done.
    pub fn truncate(&self) -> impl Iterator<Item = String> {
        let totals = self.sums.levels.iter().map(|(name, _)| self.table(name, "_totals"));
        totals.chain([self.changes()]).map(|table| format!("TRUNCATE TABLE {table}"))
    }

    pub fn stage(&self) -> String {
        format!("INSERT INTO {} FORMAT TabSeparated", self.changes())
    }

    /// Adds to a batch the opposite of all that was staged between it and `after`.
    pub fn stage_undoing(&self, after: u64, batch: u64) -> String {
        let names: Vec<_> = self.sums.columns.iter().map(|(name, _)| &**name).collect();
        let (changes, names, sum) = (self.changes(), names.join(", "), &self.sums.sum);
        format!(
            "INSERT INTO {changes} SELECT toUInt64({batch}), bitOr(cityHash64({names}), {}), {names}, -sum({sum}) \
             FROM {changes} FINAL WHERE batch > {after} AND batch < {batch} GROUP BY {names}",
            1_u64 << 63
        )
    }

    pub fn apply(&self, batch: u64) -> impl Iterator<Item = String> {
        self.sums.levels.iter().map(move |(name, key)| {
            let (changes, totals, key, sum) = (self.changes(), self.table(name, "_totals"), key.join(", "), &self.sums.sum);
            format!(
                "INSERT INTO {totals} ({key}, {sum}, batch) SELECT {key}, sum({sum}), toUInt64({batch}) FROM (\
                   SELECT {key}, {sum}, toUInt8(0) AS _has FROM {changes} FINAL WHERE batch = {batch} \
                   UNION ALL \
                   SELECT {key}, {sum}, batch >= {batch} AS _has FROM {totals} FINAL \
                   WHERE ({key}) IN (SELECT {key} FROM {changes} WHERE batch = {batch})\
                 ) GROUP BY {key} HAVING max(_has) = 0"
            )
        })
    }

    pub fn forget_day_of(&self, batch: u64) -> String {
        format!("ALTER TABLE {} DROP PARTITION {}", self.changes(), batch / DAY)
    }
}
