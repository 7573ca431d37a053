//! `tidewheel state`.

use std::path::PathBuf;

use bytesize::ByteSize;
use clap::Subcommand;
use comfy_table::Table;
use comfy_table::presets::NOTHING;
use indicatif::HumanCount;
use serde_json::Value;
use tidewheel::checkpoint::{Manifest, RestoreOptions, Store, StoredPart};
use tidewheel::connectors::files::lines;
use tidewheel::connectors::log::OnDamage;
use tidewheel::job::{printable, say};
use tidewheel::{Error, Result, Span};
use tidewheel_server::StateLocations;

#[derive(Subcommand)]
pub enum State {
    /// List the checkpoints and savepoints, and show what one holds
    Inspect {
        /// What was given as --state
        state: String,
        /// A savepoint's name or a checkpoint's number [default: the newest checkpoint]
        name: Option<String>,
        /// Read every block, and check it against its checksum
        #[arg(long)]
        verify: bool,
        /// Print just its manifest, as JSON
        #[arg(long, conflicts_with = "verify")]
        json: bool,
    },
    /// Keep the newest checkpoint under a name; the job may be running
    Savepoint {
        /// What was given as --state
        state: String,
        /// A letter, then letters, digits, `-`, `_` or `.`
        name: String,
    },
    /// Make the next run resume from a savepoint; a running job is fenced
    Restore {
        /// What was given as --state
        state: String,
        /// A savepoint's name, or the number of an older checkpoint
        name: String,
        /// Leave out the state of an operator that the pipeline no longer has; repeatable
        #[arg(long, value_name = "OPERATOR")]
        drop: Vec<String>,
        /// Discard a stored field that the pipeline's types no longer read; repeatable
        #[arg(long, value_name = "FIELD")]
        drop_field: Vec<String>,
        /// Append to the outputs even if the savepoint is of the newest checkpoint, in place of matching them
        #[arg(long)]
        rollback: bool,
    },
    /// Rebuild the damaged state of a stopped service from its archive and its log
    Rebuild {
        /// What was given as --state
        state: String,
        /// What was given as --archive, if anything
        #[arg(long, env = "TIDEWHEEL_ARCHIVE", value_name = "DIR")]
        archive: Option<String>,
        /// What was given as --log, if anything
        #[arg(long, env = "TIDEWHEEL_LOG", value_name = "DIR")]
        log: Option<PathBuf>,
        /// Give up the records of damaged writes in the log, in place of failing
        #[arg(long)]
        discard_damaged_log: bool,
    },
    /// Delete a savepoint
    Forget {
        /// What was given as --state
        state: String,
        /// The savepoint's name
        name: String,
    },
}

impl State {
    pub fn run(self) -> Result<()> {
        match self {
            Self::Inspect { state, name, verify, json } => {
                return inspect(&Store::open(&state)?, name, verify, json);
            }
            Self::Savepoint { state, name } => {
                let saved = Store::open(&state)?.save(&name)?;
                say(&format!(
                    "Checkpoint {} of {} is now the savepoint `{name}`.",
                    saved.number, saved.taken_at
                ));
            }
            Self::Restore { state, name, drop, drop_field, rollback } => {
                let mut options = RestoreOptions::default();
                (options.dropped_operators, options.dropped_fields, options.is_rollback) =
                    (drop, drop_field, rollback);
                let restored = Store::open(&state)?.restore_with(&name, &options)?;
                say(&format!("The next run resumes from `{name}`."));
                if restored.is_rollback() {
                    let cause = if rollback { "As requested," } else { "The job has run past it, so" };
                    say(&format!(
                        "{cause} this is a rollback: output is appended, and revision numbers jump."
                    ));
                }
            }
            Self::Rebuild { state, archive, log, discard_damaged_log } => {
                let on_log_damage = if discard_damaged_log { OnDamage::Discard } else { OnDamage::Refuse };
                say(&StateLocations { state, archive, log }.rebuild(on_log_damage)?);
            }
            Self::Forget { state, name } => {
                Store::open(&state)?.forget(&name)?;
                say(&format!("The savepoint `{name}` is deleted."));
            }
        }
        Ok(())
    }
}

fn inspect(store: &Store, name: Option<String>, verify: bool, json: bool) -> Result<()> {
    let numbers: Vec<_> = store.checkpoints()?.iter().map(u64::to_string).collect();
    let Some(name) = name.or(numbers.last().cloned()) else {
        return Err(Error::State(format!("{} has no checkpoints", store.location())));
    };
    let mut output = lines("-");
    if json {
        let manifest = serde_json::to_string_pretty(&store.find(&name)?).expect("a manifest is JSON");
        return output.write_line(&manifest).and_then(|()| output.flush());
    }
    let (mut list, mut shown) = (table(["checkpoint", "taken", "occasion", "workers", "size", ""]), None);
    for other in numbers.into_iter().chain(store.savepoints()?) {
        let found = store
            .find(&other)
            .and_then(|found| if verify { store.verify(&found).map(|()| found) } else { Ok(found) });
        match &found {
            Ok(it) => list.add_row([
                other.clone(),
                it.taken_at.floor(Span::seconds(1)).to_string(),
                format!("{:?}", it.occasion).to_lowercase(),
                it.workers.to_string(),
                size(it.parts.values().map(StoredPart::bytes).sum()),
                if verify { "whole" } else { "" }.into(),
            ]),
            Err(_) => list.add_row([&*other, "", "", "", "", "UNUSABLE"]),
        };
        shown = shown.or((other == name).then_some(found));
    }
    output.write_line(&list.trim_fmt()).and_then(|()| output.flush())?;
    let details = details(&name, &shown.unwrap_or_else(|| store.find(&name))?);
    output.write_line(&details).and_then(|()| output.flush())
}

fn details(name: &str, manifest: &Manifest) -> String {
    let (mut parts, mut settings) = (table(["operator: part", "size", "count"]), table(["setting", "value"]));
    for (name, part) in &manifest.parts {
        let row = [printable(name), size(part.bytes()), progress(name, part.marks())];
        parts.add_row_if(|_, row| row[1..].iter().any(|cell| !cell.is_empty()), row);
    }
    settings.add_rows(manifest.settings.iter().map(|(name, value)| [printable(name), printable(value)]));
    format!("\n{name} holds:\n{}\n\n{}", parts.trim_fmt(), settings.trim_fmt())
}

/// What the marks of a source, a tally or a file say.
fn progress(name: &str, marks: &[Value]) -> String {
    let sum =
        |pointer: &str| marks.iter().filter_map(|mark| mark.pointer(pointer)?.as_u64()).reduce(|a, b| a + b);
    if let Some(read) = sum("/counts/read") {
        let partitions = marks.iter().filter_map(|mark| mark["partitions"].as_object()).flatten();
        let place = |(index, mark): (&String, &Value)| {
            format!(
                "\npartition {index} at {}{}",
                mark["positions"],
                if mark["ended"] == true { ", its end" } else { "" }
            )
        };
        format!("{} records read{}", HumanCount(read), partitions.map(place).collect::<String>())
    } else if name.contains(": tally") {
        marks.iter().filter_map(|mark| mark.as_str()?.parse::<i128>().ok()).sum::<i128>().to_string()
    } else {
        sum("/bytes").map_or_else(String::new, |bytes| format!("{} written", ByteSize(bytes).display().si()))
    }
}

fn size(bytes: u64) -> String {
    if bytes == 0 { String::new() } else { ByteSize(bytes).display().si().to_string() }
}

fn table<const N: usize>(header: [&str; N]) -> Table {
    let mut table = Table::new();
    table.load_style(NOTHING).set_header(header);
    table
}
