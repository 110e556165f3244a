//! Keeps compiled programs and passed proofs on disk, for all of a user's processes. It only ever saves time: a file
//! that is missing, damaged or cannot be written means that the work is done again.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use twox_hash::XxHash3_128;

/// A file holds this prefix, a checksum of the rest, the key, and the binary. The last byte here is the version.
const MAGIC: &[u8; 8] = b"anygemm\x01";
/// Eviction touches no file without this extension, as the user may name a folder that holds others.
const EXTENSION: &str = "anygemm";
const MAX_BYTES: u64 = 256 << 20;

/// A digest of everything that a binary depends on.
#[derive(Clone, Copy)]
pub struct Key(u128);

impl Key {
    /// Makes a key from parts, none of which may contain a zero byte.
    pub fn of(parts: &[&str]) -> Self {
        Self(XxHash3_128::oneshot(parts.join("\0").as_bytes()))
    }
}

pub struct DiskCache {
    folder: PathBuf,
    max_bytes: u64,
}

impl DiskCache {
    /// The cache that the environment names, if there is one.
    pub fn locate() -> Option<Self> {
        folder(|name| std::env::var_os(name)).map(|folder| Self { folder, max_bytes: MAX_BYTES })
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{:032x}.{EXTENSION}", key.0))
    }

    pub fn get(&self, key: Key) -> Option<Vec<u8>> {
        let (mut contents, path) = (Vec::new(), self.path(key));
        File::open(&path).ok()?.take(self.max_bytes).read_to_end(&mut contents).ok()?;
        let (checksum, body) = contents.strip_prefix(MAGIC)?.split_first_chunk()?;
        let binary = body.strip_prefix(&key.0.to_le_bytes())?;
        if *checksum != XxHash3_128::oneshot(body).to_le_bytes() {
            return None;
        }
        // A hit renews the file's modification time for eviction, unless the file is read-only.
        _ = File::options().write(true).open(&path).and_then(|file| file.set_modified(SystemTime::now()));
        Some(binary.into())
    }

    /// Writes a temporary file and renames it, so that a reader sees all of a binary or none.
    pub fn put(&self, key: Key, binary: &[u8]) -> io::Result<()> {
        static DRAFTS: AtomicU64 = AtomicU64::new(0);
        create_private(&self.folder)?;
        // Processes in two containers can have the same id, so the name also has the time.
        let time = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
        let unique = format!("{}-{}-{time}", std::process::id(), DRAFTS.fetch_add(1, Ordering::Relaxed));
        let draft = self.folder.join(format!("draft-{unique}.{EXTENSION}"));

        let body = [&key.0.to_le_bytes(), binary].concat();
        let contents = [MAGIC, &XxHash3_128::oneshot(&body).to_le_bytes()[..], &body].concat();
        let written = File::create_new(&draft)?.write_all(&contents);
        written.and_then(|()| fs::rename(&draft, self.path(key))).inspect_err(|_| _ = fs::remove_file(&draft))?;
        self.evict()
    }

    /// Removes the least recently used files, and with them the temporary files of processes that died.
    fn evict(&self) -> io::Result<()> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let (path, metadata) = entry.and_then(|entry| Ok((entry.path(), entry.metadata()?))).ok()?;
            (path.extension()? == EXTENSION).then_some((metadata.modified().ok()?, metadata.len(), path))
        };
        let mut files: Vec<_> = fs::read_dir(&self.folder)?.filter_map(describe).collect();
        files.sort_unstable();
        let mut kept = 0;
        for (_, bytes, path) in files.into_iter().rev() {
            kept += bytes;
            if kept > self.max_bytes {
                // Another process may have removed the file first.
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

fn folder(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    if let Some(folder) = variable("ANYGEMM_CACHE_DIR") {
        return (!folder.is_empty()).then(|| folder.into());
    }
    let absolute = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let caches = if cfg!(windows) {
        absolute("LOCALAPPDATA")
    } else if cfg!(target_os = "macos") {
        absolute("HOME").map(|home| home.join("Library/Caches"))
    } else {
        absolute("XDG_CACHE_HOME").or_else(|| absolute("HOME").map(|home| home.join(".cache")))
    };
    caches.map(|caches| caches.join("anygemm"))
}

/// Creates a folder that other users cannot write to, since its files are code that will be run.
fn create_private(folder: &Path) -> io::Result<()> {
    let mut builder = fs::DirBuilder::new();
    #[cfg(unix)]
    std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
    builder.recursive(true).create(folder)
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn cache(folder: &tempfile::TempDir, max_bytes: u64) -> DiskCache {
        DiskCache { folder: folder.path().into(), max_bytes }
    }

    #[test]
    fn a_file_that_is_cut_short_or_changed_anywhere_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, key) = (cache(&folder, MAX_BYTES), Key::of(&["driver", "source"]));
        cache.put(key, b"a binary").unwrap();
        assert_eq!(cache.get(key).unwrap(), b"a binary");

        let whole = fs::read(cache.path(key)).unwrap();
        for position in 0..whole.len() {
            let mut changed = whole.clone();
            changed[position] ^= 1;
            for contents in [&whole[..position], &changed] {
                fs::write(cache.path(key), contents).unwrap();
                assert_eq!(cache.get(key), None, "at byte {position}");
            }
        }
    }

    #[test]
    fn a_file_under_the_name_of_another_key_is_a_miss() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, [key, other]) = (cache(&folder, MAX_BYTES), [Key::of(&["ab", "c"]), Key::of(&["a", "bc"])]);
        cache.put(key, b"a binary").unwrap();
        fs::rename(cache.path(key), cache.path(other)).unwrap();
        assert_eq!(cache.get(other), None);
    }

    #[test]
    fn a_full_cache_drops_what_was_used_longest_ago_and_no_foreign_file() {
        let folder = tempfile::tempdir().unwrap();
        let (cache, keys) = (cache(&folder, 3500), ["0", "1", "2", "3"].map(|name| Key::of(&[name])));
        let foreign = folder.path().join("notes.txt");
        fs::write(&foreign, [0; 9000]).unwrap();
        for (key, seconds) in keys[..3].iter().zip(1..) {
            cache.put(*key, &[0; 1000]).unwrap();
            let file = File::options().write(true).open(cache.path(*key)).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)).unwrap();
        }
        cache.get(keys[0]).unwrap();
        cache.put(keys[3], &[0; 1000]).unwrap();
        assert_eq!(keys.map(|key| cache.get(key).is_some()), [true, false, true, true]);
        assert!(foreign.exists());
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_folder_is_the_users_choice_else_the_platforms() {
        let with = |variables: &[(&str, &str)]| {
            folder(|name| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.into()))
        };
        let (home, xdg) = (("HOME", "/home/a"), ("XDG_CACHE_HOME", "/caches"));
        assert_eq!(with(&[home]), Some("/home/a/.cache/anygemm".into()));
        assert_eq!(with(&[home, ("XDG_CACHE_HOME", "")]), with(&[home]));
        assert_eq!(with(&[home, xdg]), Some("/caches/anygemm".into()));
        assert_eq!(with(&[home, xdg, ("ANYGEMM_CACHE_DIR", "here")]), Some("here".into()));
        assert_eq!([with(&[home, ("ANYGEMM_CACHE_DIR", "")]), with(&[])], [None, None]);
    }
}
