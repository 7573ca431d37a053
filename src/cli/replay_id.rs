//! What a store knows a replay by.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use tidewheel::checkpoint::Store;
use tidewheel::connectors::archive;
use tidewheel::leaderboard::Recorded;
use tidewheel::{Cluster, Error, Fingerprint, Pipeline, Result, stable_hash};
use tidewheel_server::job_id;

/// The secret in which a state keeps the id.
const REPLAY_ID: &str = "replay";

/// Two replays are the same job if they have the same settings and the same input, byte for byte. A pipe cannot be
/// known beforehand, so there only the state tells.
pub fn replay_id(pipeline: &Pipeline, input: &Recorded, state: Option<&str>) -> Result<String> {
    if input.files.iter().any(|path| !path.is_file()) {
        return state.map_or_else(Cluster::random_secret, |state| job_id(&Store::create(state)?));
    }
    let text =
        |path: &Path| contents(path).map_err(|cause| Error::Read { name: path.display().to_string(), cause });
    let texts: Vec<_> = input.files.iter().map(|path| text(path)).collect::<Result<_>>()?;
    let archives = Vec::from_iter(input.archives.iter().map(|(_, files)| archive::File::hash(files)));
    let compute_id = |settings| format!("replay-{:016x}", stable_hash(&(settings, &texts, &archives)));
    let (mut settings, store) = (pipeline.settings(), state.map(Store::create).transpose()?);
    let newest = store.as_ref().map(Store::newest).transpose()?.flatten();
    let Some((store, newest)) = store.zip(newest).filter(|(_, newest)| !newest.parts.is_empty()) else {
        return Ok(compute_id(settings));
    };
    // A savepoint may change the watermark, and the job must keep the id that it started with.
    for (name, value) in &mut settings {
        newest.settings.get(name).into_iter().for_each(|stored| value.clone_from(stored));
    }
    let id = compute_id(settings);
    let stored_id = match newest.is_restored() {
        true => Some(store.secret_or(REPLAY_ID, id.clone().into())?),
        false => store.known_secret(REPLAY_ID)?,
    };
    Ok(stored_id.map_or(id, |stored_id| String::from_utf8_lossy(&stored_id).into()))
}

fn contents(path: &Path) -> io::Result<u64> {
    let (mut file, mut block, mut hash) = (File::open(path)?, Vec::with_capacity(1 << 18), 0);
    while file.by_ref().take(1 << 18).read_to_end(&mut block)? > 0 {
        hash = stable_hash(&Fingerprint::within(hash, &block));
        block.clear();
    }
    Ok(hash)
}
