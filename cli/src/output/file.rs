//! Where `-o`, `--report` and `--chart` write. A regular file is replaced whole or not at all. A descriptor, a pipe or
//! a device is written to and never replaced.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
use std::path::{Path, PathBuf};

use atomic_write_file::AtomicWriteFile;

use crate::error::{Error, Result, bad_input};

/// The most symbolic links that Linux follows in one path.
const MAX_LINKS: usize = 40;

pub struct Destination {
    /// As the user wrote it.
    name: PathBuf,
    kind: Kind,
}

enum Kind {
    /// `-`.
    StandardOutput,
    /// A descriptor that the process inherited, such as `/dev/stdout`. It keeps the shell's position and append mode.
    Descriptor(File),
    /// A named pipe or a device. It is opened only for the write, since closing a pipe ends its reader.
    Special,
    /// A regular file or a new one, after all symbolic links.
    Regular(PathBuf),
}

impl Destination {
    /// Finds a mistake in `name` before the work that would fill the file, which stays as it is.
    pub fn new(name: &Path) -> Result<Self> {
        let kind = Kind::of(name).map_err(|error| explain(name, &error))?;
        Ok(Self { name: name.into(), kind })
    }

    /// The extension of a regular file's name, in lower case.
    pub fn extension(&self) -> Option<String> {
        let extension = self.name.extension().filter(|_| matches!(self.kind, Kind::Regular(_)));
        extension.map(|extension| extension.to_string_lossy().to_lowercase())
    }

    /// Refuses a file whose name promises another format than `extensions` stand for.
    pub fn require_format(&self, contents: &str, extensions: &[&str]) -> Result<()> {
        match self.extension() {
            Some(other) if !extensions.contains(&other.as_str()) => Err(bad_input!(
                "cannot write {}: {contents} is written only as .{}, not as .{other}; name such a file, or - for \
                 standard output",
                self.name.display(),
                extensions[0]
            )),
            _ => Ok(()),
        }
    }

    pub fn is_terminal(&self) -> bool {
        match &self.kind {
            Kind::StandardOutput => io::stdout().is_terminal(),
            Kind::Descriptor(file) => file.is_terminal(),
            Kind::Special | Kind::Regular(_) => false,
        }
    }

    /// Whether writing one would replace what was written to the other.
    pub fn is_same_file(&self, other: &Self) -> bool {
        matches!((&self.kind, &other.kind), (Kind::Regular(one), Kind::Regular(other)) if one == other)
    }

    pub fn write(&self, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
        let fill = |file: &mut dyn Write| {
            let mut writer = BufWriter::new(file);
            contents(&mut writer).and_then(|()| writer.flush())
        };
        let written = match &self.kind {
            Kind::StandardOutput => fill(&mut io::stdout().lock()),
            Kind::Descriptor(file) => fill(&mut &*file),
            Kind::Special => File::options().write(true).open(&self.name).and_then(|mut file| fill(&mut file)),
            // On Linux the new file has no name until the commit, so no signal can leave a part of it behind. The
            // slow step, the sync, therefore comes before the commit.
            Kind::Regular(path) => AtomicWriteFile::open(path).and_then(|mut file| {
                fill(&mut file)?;
                file.sync_all()?;
                file.commit()
            }),
        };
        written.map_err(|error| explain(&self.name, &error))
    }
}

impl Kind {
    fn of(name: &Path) -> io::Result<Self> {
        if name == Path::new("-") {
            return Ok(Self::StandardOutput);
        }
        let mut path = std::path::absolute(name)?;
        for _ in 0..MAX_LINKS {
            let has_slash = path.to_string_lossy().ends_with(std::path::is_separator);
            let (Some(folder), Some(file), false) = (path.parent(), path.file_name(), has_slash) else {
                return Err(ErrorKind::IsADirectory.into());
            };
            let folder = fs::canonicalize(folder)?;
            path = folder.join(file);
            if let Some(descriptor) = descriptor(&folder, &path) {
                return descriptor.map(Self::Descriptor);
            }
            match fs::read_link(&path) {
                Ok(target) => path = folder.join(target),
                Err(_) => return Self::at(name, path),
            }
        }
        Err(io::Error::other("its symbolic links form a loop"))
    }

    /// `path` is where the links from `name` end.
    fn at(name: &Path, path: PathBuf) -> io::Result<Self> {
        match fs::metadata(name) {
            Ok(existing) if existing.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            Ok(existing) if !existing.is_file() => return Ok(Self::Special),
            Ok(existing) if existing.permissions().readonly() => return Err(ErrorKind::PermissionDenied.into()),
            // A rename asks only the folder's permission, so the file's own is tried here.
            Ok(_) => drop(File::options().write(true).open(&path)?),
            Err(_) => (),
        }
        AtomicWriteFile::open(&path)?.discard()?;
        Ok(Self::Regular(path))
    }
}

/// A duplicate of the descriptor that `path` names, if its canonical `folder` is that of this process's descriptors.
#[cfg(unix)]
fn descriptor(folder: &Path, path: &Path) -> Option<io::Result<File>> {
    let own = ["/dev/fd", "/proc/self/fd", "/proc/thread-self/fd"];
    own.iter().find(|own| fs::canonicalize(own).is_ok_and(|own| own == folder))?;
    let number = path.file_name()?.to_str()?.parse().ok()?;
    if fs::symlink_metadata(path).is_err() {
        return Some(Err(io::Error::other(format!("descriptor {number} is not open"))));
    }
    // SAFETY: the descriptor is listed, so it is open, and no other thread runs yet that could close it.
    Some(unsafe { std::os::fd::BorrowedFd::borrow_raw(number) }.try_clone_to_owned().map(File::from))
}

#[cfg(not(unix))]
fn descriptor(_: &Path, _: &Path) -> Option<io::Result<File>> {
    None
}

fn explain(name: &Path, error: &io::Error) -> Error {
    let name = name.display();
    match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => {
            bad_input!("cannot write {name}: its folder does not exist; create it, or choose another path")
        }
        ErrorKind::IsADirectory => bad_input!("cannot write {name}: it is a folder; name a file in it"),
        ErrorKind::BrokenPipe => Error::ClosedPipe,
        _ => Error::Failed(format!("cannot write {name}: {error}; choose another path")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_write_that_fails_halfway_leaves_the_old_file_and_nothing_else() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("d.npy");
        fs::write(&path, "old").unwrap();
        let full = |file: &mut dyn Write| file.write_all(&[0; 1 << 16]).and(Err(ErrorKind::StorageFull.into()));
        assert!(matches!(Destination::new(&path).unwrap().write(full), Err(Error::Failed(_))));
        assert_eq!(fs::read(&path).unwrap(), b"old");
        assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    }
}
