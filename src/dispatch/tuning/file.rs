//! The tuning file on disk. Writers hold a lock and rename a whole new file over the old, so that none loses another's
//! plan and readers need no lock.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Write};
use std::path::{Path, PathBuf};

use kernels::problem::{Error, Result};

use super::format::{Document, Entry};

/// The largest tuning file, with room for some 30,000 plans.
const MAX_BYTES: u64 = 16 << 20;

/// The path that the environment names, else the user's default tuning file.
pub fn locate(variable: impl Fn(&str) -> Option<OsString>) -> Option<PathBuf> {
    if let Some(path) = variable("ANYGEMM_TUNING_FILE") {
        return std::path::absolute(path).ok();
    }
    let absolute = |name| variable(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let settings = match cfg!(windows) {
        true => absolute("APPDATA"),
        false => absolute("XDG_CONFIG_HOME").or_else(|| absolute("HOME").map(|home| home.join(".config"))),
    };
    settings.map(|settings| settings.join("anygemm").join("tuning.txt"))
}

/// As many symbolic links as Linux follows in a row.
const MAX_LINKS: usize = 40;

fn fault(path: &Path, fault: impl std::fmt::Display) -> Error {
    Error::tuning_file(format!("the tuning file {} {fault}", path.display()))
}

/// Reads a tuning file. One that does not exist has no plans.
pub fn read(path: &Path) -> Result<Document> {
    let mut text = String::new();
    let read = fs::metadata(path).and_then(|metadata| match metadata.len() {
        _ if !metadata.is_file() => Err(io::Error::other("it is not a plain file")),
        bytes if bytes > MAX_BYTES => Err(io::Error::other(format!("it has {bytes} bytes, above {MAX_BYTES}"))),
        _ => File::open(path)?.take(MAX_BYTES).read_to_string(&mut text),
    });
    match read {
        Ok(_) => Document::parse(&text).map_err(|why| fault(path, why)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Document::default()),
        Err(error) if error.kind() == ErrorKind::InvalidData => {
            Err(fault(path, "is damaged, as it is not UTF-8 text: mend it, remove it, or name another file"))
        }
        Err(error) => Err(fault(path, format!("cannot be read ({error}): name another file")).with_source(error)),
    }
}

/// The exclusive right to replace a tuning file whose contents are valid.
pub struct Writer {
    path: PathBuf,
    document: Document,
    /// The system releases this lock when the process ends, however that happens.
    _lock: File,
}

impl Writer {
    pub fn lock(path: &Path) -> Result<Self> {
        // Reads first, so that no lock file is created beside a file that is not a tuning file.
        read(path)?;
        // A symbolic link stays, and the file that it leads to is replaced, or made.
        let target = |link: &PathBuf| Some(link.parent()?.join(fs::read_link(link).ok()?));
        let path = std::iter::successors(Some(path.into()), target).take(MAX_LINKS).last().unwrap_or_default();
        let lock = || {
            if fs::metadata(&path).is_ok_and(|metadata| metadata.permissions().readonly()) {
                return Err(ErrorKind::PermissionDenied.into());
            }
            path.parent().map_or(Ok(()), fs::create_dir_all)?;
            let lock = File::options().append(true).create(true).open(beside(&path, ".lock"))?;
            lock.lock().map(|()| lock)
        };
        Ok(Self { _lock: lock().map_err(|error| unwritable(&path, error))?, document: read(&path)?, path })
    }

    pub fn write(self, entry: &Entry) -> Result<()> {
        let (path, draft, text) = (&self.path, beside(&self.path, ".draft"), self.document.with(entry));
        if text.len() as u64 > MAX_BYTES {
            return Err(fault(path, format!("would pass {MAX_BYTES} bytes: remove some plans, or name another file")));
        }
        let replace = || {
            // A process that died may have left its temporary file.
            _ = fs::remove_file(&draft);
            let mut file = File::create_new(&draft)?;
            fs::metadata(path).map_or(Ok(()), |old| file.set_permissions(old.permissions()))?;
            file.write_all(text.as_bytes())?;
            file.sync_all()?;
            fs::rename(&draft, path)
        };
        replace().inspect_err(|_| _ = fs::remove_file(&draft)).map_err(|error| unwritable(path, error))
    }
}

fn beside(path: &Path, suffix: &str) -> PathBuf {
    [path.as_os_str(), suffix.as_ref()].into_iter().collect::<OsString>().into()
}

fn unwritable(path: &Path, error: io::Error) -> Error {
    fault(path, format!("cannot be written ({error}): name another file")).with_source(error)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::dispatch::tuning::key::Key;

    fn entry(problem: String) -> Entry {
        Entry { key: Key { device: "a GPU".into(), problem }, plan: "stages=2".into(), note: "quick".into() }
    }

    #[test]
    fn writers_at_once_lose_no_plan_and_a_reader_never_sees_half_a_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = &folder.path().join("new/tuning.txt");
        // The lock belongs to the open file, so threads contend for it as processes do.
        std::thread::scope(|scope| {
            for writer in 0..8 {
                scope.spawn(move || {
                    for count in 1..=8 {
                        Writer::lock(path).unwrap().write(&entry(format!("{writer} {count}"))).unwrap();
                        assert!(read(path).unwrap().entries().count() >= count);
                    }
                });
            }
        });
        assert_eq!(read(path).unwrap().entries().count(), 64);
    }

    #[test]
    fn what_is_not_a_tuning_file_is_refused_and_nothing_is_put_beside_it() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("weights.bin");
        for (contents, why) in
            [(&b"\xff\x00"[..], "not UTF-8"), (b"m,n,k\n", "line 1"), (b"anygemm-tuning 9", "version 9")]
        {
            fs::write(&path, contents).unwrap();
            assert!(Writer::lock(&path).is_err_and(|error| error.to_string().contains(why)), "{why}");
            assert_eq!((fs::read(&path).unwrap(), fs::read_dir(&folder).unwrap().count()), (contents.into(), 1));
        }
        File::create(&path).unwrap().set_len(MAX_BYTES + 1).unwrap();
        assert!(read(&path).is_err_and(|error| error.to_string().contains("above 16777216")));
        assert!(read(folder.path()).is_err_and(|error| error.to_string().contains("not a plain file")));
    }

    #[test]
    #[cfg(unix)]
    fn the_file_is_the_users_choice_else_among_the_users_settings() {
        let with = |variables: &[(&str, &str)]| {
            locate(|name| variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.into()))
        };
        let home = ("HOME", "/home/a");
        assert_eq!(with(&[home]), Some("/home/a/.config/anygemm/tuning.txt".into()));
        assert_eq!(with(&[home, ("XDG_CONFIG_HOME", "/settings")]), Some("/settings/anygemm/tuning.txt".into()));
        assert_eq!(with(&[home, ("ANYGEMM_TUNING_FILE", "/app/plans")]), Some("/app/plans".into()));
        assert_eq!([with(&[home, ("ANYGEMM_TUNING_FILE", "")]), with(&[])], [None, None]);
    }
}
