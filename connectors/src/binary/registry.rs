//! Avro messages in the Confluent wire format, whose schemas a registry has.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use apache_avro::Schema;
use apache_avro::reader::datum::GenericDatumReader;
use apache_avro::schema::ResolvedSchema;
use parking_lot::{Mutex, RwLock};
use reqwest::blocking::Client;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tidewheel_dataflow::{Error, Result};
use url::Url;

use super::Encoding;
use super::avro::Named;
use crate::clients::{choose_tls_provider, explained, name_of, parse_url};

const NAME: &str = "the schema registry";
const PATIENCE: Duration = Duration::from_secs(10);
/// For how long an id that the registry lacks is not asked for again.
const UNKNOWN_FOR: Duration = Duration::from_secs(1);
/// The registry's code for a schema that it does not have.
const NO_SUCH_SCHEMA: u32 = 40403;
const MOST_REFERENCES: usize = 1_000;

/// Avro messages in the Confluent wire format. Each schema is fetched when its first message comes.
///
/// A message whose schema the registry says that it lacks is invalid. If the registry does not answer, the run fails, so that
/// no message is passed over.
pub struct SchemaRegistry {
    url: Url,
    client: Client,
    known: RwLock<HashMap<u32, Arc<Result<Reading, String>>>>,
    unknown: Mutex<HashMap<u32, Instant>>,
}

/// Schemas are few, and are kept for good.
struct Reading {
    schema: &'static Schema,
    reader: GenericDatumReader<'static>,
    named: Named,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Registered {
    schema: String,
    schema_type: Option<String>,
    #[serde(default)]
    references: Vec<Reference>,
}

#[derive(Clone, Deserialize, PartialEq)]
struct Reference {
    subject: String,
    version: i64,
}

#[derive(Deserialize)]
struct Refusal {
    error_code: u32,
}

impl SchemaRegistry {
    /// For a URL like `https://USER:PASSWORD@HOST:PORT`. Fails unless a registry answers there.
    pub fn connect(url: &str) -> Result<Self> {
        let registry = Self::new(url)?;
        registry.get::<Vec<String>>(&["schemas", "types"]).map(|_| registry)
    }

    /// As [`SchemaRegistry::connect`], but it sends no request until a message needs a schema.
    pub fn new(url: &str) -> Result<Self> {
        choose_tls_provider();
        let client = Client::builder().timeout(PATIENCE).build().map_err(Error::connector)?;
        let (known, unknown) = Default::default();
        Ok(Self { url: parse_url(NAME, url, &["https", "http"])?, client, known, unknown })
    }

    /// `None` if it has no such schema.
    fn get<T: DeserializeOwned>(&self, path: &[&str]) -> Result<Option<T>> {
        let failed =
            |cause: String| Error::Unreachable(format!("cannot use {}: {cause}", name_of(NAME, &self.url)));
        let mut url = self.url.clone();
        url.path_segments_mut().expect("it is an HTTP URL").pop_if_empty().extend(path);
        let answer = self.client.get(url).send().and_then(|answer| Ok((answer.status(), answer.bytes()?)));
        match answer.map_err(|error| failed(explained(&error.without_url())))? {
            (status, body) if status.is_success() => serde_json::from_slice(&body)
                .map(Some)
                .map_err(|_| failed("its answer is not a registry's".into())),
            (_, body)
                if matches!(serde_json::from_slice(&body), Ok(Refusal { error_code: NO_SUCH_SCHEMA })) =>
            {
                Ok(None)
            }
            (status, _) => Err(failed(format!("it answers {status}"))),
        }
    }

    /// Adds the schemas that another refers to, each after its own.
    fn gather(
        &self,
        references: &[Reference],
        met: &mut Vec<Reference>,
        texts: &mut Vec<String>,
    ) -> Result<()> {
        for reference in references {
            if !met.contains(reference) && met.len() < MOST_REFERENCES {
                met.push(reference.clone());
                let path = ["subjects", &reference.subject, "versions", &reference.version.to_string()];
                if let Some(Registered { schema, references, .. }) = self.get(&path)? {
                    self.gather(&references, met, texts)?;
                    texts.push(schema);
                }
            }
        }
        Ok(())
    }

    fn fetch(&self, id: u32) -> Result<Option<Result<Reading, String>>> {
        let Some(registered) = self.get::<Registered>(&["schemas", "ids", &id.to_string()])? else {
            return Ok(None);
        };
        if let Some(other) = registered.schema_type.filter(|kind| kind != "AVRO") {
            return Ok(Some(Err(format!("its schema {id} is {other:.20}, not Avro"))));
        }
        let mut texts = Vec::new();
        self.gather(&registered.references, &mut Vec::new(), &mut texts)?;
        let reading = Schema::parse_str_with_list(&registered.schema, texts).and_then(|(own, mut all)| {
            all.push(own);
            let all: &[Schema] = all.leak();
            let (schema, resolved) = (&all[all.len() - 1], ResolvedSchema::try_from(Vec::from_iter(all))?);
            let named = Named::new(&resolved);
            Ok(Reading {
                schema,
                reader: GenericDatumReader::builder(schema).resolved_writer_schemata(resolved).build()?,
                named,
            })
        });
        let unusable = |cause| {
            Error::Input(format!(
                "{} has a schema {id} that cannot be used: {cause}",
                name_of(NAME, &self.url)
            ))
        };
        reading.map(|reading| Some(Ok(reading))).map_err(unusable)
    }

    fn reading(&self, id: u32) -> Result<Option<Arc<Result<Reading, String>>>> {
        let known = || self.known.read().get(&id).cloned();
        if let Some(reading) = known() {
            return Ok(Some(reading));
        }
        // One thread asks at a time.
        let mut unknown = self.unknown.lock();
        unknown.retain(|_, asked| asked.elapsed() < UNKNOWN_FOR);
        if !unknown.contains_key(&id) && known().is_none() {
            match self.fetch(id)? {
                Some(reading) => drop(self.known.write().insert(id, Arc::new(reading))),
                None => drop(unknown.insert(id, Instant::now())),
            }
        }
        Ok(known())
    }
}

impl Encoding for SchemaRegistry {
    fn to_json(&self, message: &[u8], json: &mut Vec<u8>) -> Result<Result<(), String>> {
        let Some((&[0, a, b, c, d], mut datum)) = message.split_first_chunk() else {
            return Ok(Err(
                "it does not start with the zero and the schema id of the Confluent wire format".into()
            ));
        };
        let id = u32::from_be_bytes([a, b, c, d]);
        let Some(reading) = self.reading(id)? else { return Ok(Err(format!("{NAME} has no schema {id}"))) };
        Ok((*reading).as_ref().map_err(String::clone).and_then(|Reading { schema, reader, named }| {
            let value = reader
                .read_value(&mut datum)
                .map_err(|cause| format!("it does not fit its schema {id}: {:.200}", cause.to_string()));
            value.map(|value| named.write_json(&value, schema, json))
        }))
    }
}
