//! Reads flags from the command line, then the environment, then `--config FILE`.

use std::fs::File;
use std::io::read_to_string;
use std::path::{Path, PathBuf};

use clap::{Command, Parser};
use encoding_rs_io::DecodeReaderBytesBuilder;
use tidewheel::connectors::is_same_name;
use tidewheel::{Error, Result};
use toml::{Table, Value};

use super::serve::DEMO_DEFAULTS;

/// The arguments. A wrong flag ends the process here, with clap's message.
pub fn parse<Arguments: Parser>() -> Result<Arguments> {
    let mut command = Arguments::command();
    let matches = command.clone().get_matches();
    if let Some((name, flags)) = matches.subcommand() {
        let subcommand = command.find_subcommand_mut(name).expect("it has just been matched");
        let path = flags.try_get_one::<PathBuf>("config").ok().flatten();
        let wrong = |problem| {
            Error::Plan(format!("--config {}: {problem}", path.expect("only a file fails").display()))
        };
        let file = path.map(|path| read(path)).transpose().map_err(wrong)?.unwrap_or_default();
        let is_on = |value: &Value| value.as_bool() == Some(true);
        if matches!(flags.try_get_one("demo"), Ok(Some(true)))
            || name == "serve" && file.get("demo").is_some_and(is_on)
        {
            let set = |command: Command, (id, values): (_, &[&'static str])| {
                command.mut_arg(id, |it| it.default_values(values))
            };
            *subcommand = DEMO_DEFAULTS.into_iter().fold(subcommand.clone(), set);
        }
        *subcommand = with_defaults_from(file, subcommand.clone()).map_err(wrong)?;
    }
    Ok(Arguments::from_arg_matches(&command.get_matches()).unwrap_or_else(|error| error.exit()))
}

fn read(path: &Path) -> Result<Table, String> {
    let text = File::open(path)
        .and_then(|file| read_to_string(DecodeReaderBytesBuilder::new().utf8_passthru(true).build(file)));
    let text = text.map_err(|error| error.to_string())?;
    // The parser's own message would show the line, which may hold a password.
    text.parse().map_err(|error: toml::de::Error| {
        let line =
            text.as_bytes()[..error.span().map_or(0, |span| span.start)].split(|byte| *byte == b'\n').count();
        format!("TOML parse error at line {line}: {}", error.message())
    })
}

/// Makes the file's settings the flags' defaults, so that they are parsed as flags are.
fn with_defaults_from(file: Table, mut command: Command) -> Result<Command, String> {
    for (key, value) in file {
        let settings = || {
            command
                .get_arguments()
                .filter(|flag| !flag.is_hide_set() && flag.get_long().is_some_and(|name| name != "config"))
        };
        let Some(flag) = settings().find(|flag| flag.get_long().is_some_and(|name| is_same_name(name, &key)))
        else {
            let names: Vec<_> = settings().filter_map(|flag| flag.get_long()).collect();
            return Err(format!("there is no setting {key:?}; the settings are {}", names.join(", ")));
        };
        let values: Vec<String> = match value {
            Value::Array(values) => values.iter().map(text_of).collect(),
            Value::Table(pairs) => assignments("", &pairs),
            single => vec![text_of(&single)],
        };
        if values.len() != 1 && !matches!(flag.get_action(), clap::ArgAction::Append) {
            return Err(format!("{key} takes one value"));
        }
        let alone = clap::Arg::new("value").value_name(&key).value_parser(flag.get_value_parser().clone());
        let probe = Command::new("").no_binary_name(true).arg(alone.num_args(0..));
        if let Err(error) = probe.try_get_matches_from(["--".to_owned()].iter().chain(&values)) {
            let message = error.to_string();
            return Err(message
                .lines()
                .next()
                .unwrap_or_default()
                .replace("error: ", "")
                .replace(&format!("'[{key}]...'"), &key));
        }
        // Some flags have a hidden twin for the file's values, so that others add to them.
        let twin = command.get_arguments().find(|twin| *twin.get_id() == format!("config_{}", flag.get_id()));
        let id = twin.unwrap_or(flag).get_id().clone();
        command = command.mut_arg(id, |flag| flag.default_values(values));
    }
    Ok(command)
}

/// Each `NAME=VALUE` of a table. To TOML, a name with dots is a table within it.
fn assignments(prefix: &str, table: &Table) -> Vec<String> {
    let of = |(name, value): (&String, &Value)| match value {
        Value::Table(inner) => assignments(&format!("{prefix}{name}."), inner),
        _ => vec![format!("{prefix}{name}={}", text_of(value))],
    };
    table.iter().flat_map(of).collect()
}

fn text_of(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), String::from)
}
