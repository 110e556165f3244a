//! The tuned plans and the calibrations that this process knows. The file is read once, when the first plan is needed.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};

use kernels::problem::{Error, Result};

use super::file::{self, Writer};
use super::format::Entry;
use super::key::Key;
use crate::cache::lock;

use tracing::{debug, warn};

static STORE: Mutex<Option<Store>> = Mutex::new(None);
static EDITION: AtomicU64 = AtomicU64::new(0);

#[derive(Default)]
struct Store {
    path: Option<PathBuf>,
    plans: HashMap<Key, String>,
    calibrations: HashMap<Key, String>,
}

impl Store {
    fn insert(&mut self, Entry { key, plan, .. }: Entry) {
        if key.is_of_calibration() { &mut self.calibrations } else { &mut self.plans }.insert(key, plan);
    }

    fn open(path: Option<PathBuf>) -> Result<Self> {
        let Some(path) = path else { return Ok(Self::default()) };
        let mut store = Self::default();
        file::read(&path)?.entries().cloned().for_each(|entry| store.insert(entry));
        debug!(path = %path.display(), plans = store.plans.len(), "read the tuning file");
        Ok(Self { path: Some(path), ..store })
    }

    fn of_environment() -> Self {
        let path = file::locate(|name| std::env::var_os(name));
        Self::open(path.clone()).unwrap_or_else(|error| {
            warn!("no tuned plan is used, because {error}");
            Self { path, ..Self::default() }
        })
    }
}

fn with_store<T>(visit: impl FnOnce(&mut Store) -> T) -> T {
    visit(lock(&STORE).get_or_insert_with(Store::of_environment))
}

/// Makes the whole process take its tuned plans from `path`, such as a file that ships with the program, and
/// [tune](crate::Gemm::tune) into it. With `None` it reads and writes no file, and forgets what it has read.
///
/// Without this call the file is the one that `ANYGEMM_TUNING_FILE` names, or else `~/.config/anygemm/tuning.txt`. A
/// file that does not exist has no plans. One that is damaged or newer is an error here, which changes nothing; where
/// it is found through the environment, it is a `tracing` warning and default plans run.
///
/// ```
/// let folder = tempfile::tempdir()?;
/// let path = folder.path().join("tuning.txt");
/// anygemm::use_tuning_file(Some(&path))?;
///
/// std::fs::write(&path, "anygemm-tuning 99")?;
/// assert!(matches!(anygemm::use_tuning_file(Some(&path)), Err(anygemm::Error::TuningFile(_))));
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn use_tuning_file(path: Option<&Path>) -> Result<()> {
    let unusable = |path, error| Error::tuning_file(format!("{path:?} cannot be a tuning file: {error}"));
    let path = path.map(|path| std::path::absolute(path).map_err(|error| unusable(path, error))).transpose()?;
    *lock(&STORE) = Some(Store::open(path)?);
    EDITION.fetch_add(1, Ordering::Release);
    Ok(())
}

/// A counter that changes whenever a tuned plan may have, so that a device's cache can check without a lock.
pub fn edition() -> u64 {
    EDITION.load(Ordering::Acquire)
}

/// The text of the tuned plan for `key`. The key is formatted only if there are any tuned plans.
pub fn find(key: impl FnOnce() -> Key) -> Option<String> {
    with_store(|store| if store.plans.is_empty() { None } else { store.plans.get(&key()).cloned() })
}

pub fn calibration(key: &Key) -> Option<String> {
    with_store(|store| store.calibrations.get(key).cloned())
}

/// The file that a tuned plan would be written to. It fails before tuning if that write would fail.
pub fn writable_file() -> Result<Option<PathBuf>> {
    let path = with_store(|store| store.path.clone());
    path.as_deref().map(Writer::lock).transpose()?;
    Ok(path)
}

pub fn keep(path: Option<&Path>, entry: Entry) -> Result<()> {
    path.map_or(Ok(()), |path| Writer::lock(path)?.write(&entry))?;
    with_store(|store| store.insert(entry));
    EDITION.fetch_add(1, Ordering::Release);
    Ok(())
}
