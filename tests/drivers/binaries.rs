//! The cache of compiled programs on disk, as several processes see it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Child;

use anygemm::{Device, DeviceId};
use testkit::child::{answer, command, runs_in_child};
use testkit::{Case, needs};

/// In a child, multiplies. In the parent, gives an empty folder if there is a device.
fn parent() -> Option<tempfile::TempDir> {
    let multiply = || Case::dense([8, 8, 8], 0).check::<f32, f32>(&[Device::open(DeviceId::OpenCl(0)).unwrap()]);
    (!runs_in_child(multiply) && needs::opencl().is_some()).then(|| tempfile::tempdir().unwrap())
}

fn start(cache: &Path) -> Child {
    command().env("ANYGEMM_CACHE_DIR", cache).envs(testkit::child::ONLY_OWN_KERNELS).spawn().unwrap()
}

pub fn files(cache: &Path) -> Vec<PathBuf> {
    fs::read_dir(cache).unwrap().map(|entry| entry.unwrap().path()).collect()
}

fn only_file(cache: &Path) -> PathBuf {
    <[_; 1]>::try_from(files(cache)).map(|[file]| file).expect("one program makes one file")
}

/// Whether a process leaves the file in place, which it does only if it has loaded it. A hard link tells, as a new file
/// takes the name by a rename.
fn is_loaded(cache: &Path) -> bool {
    let (file, link) = (only_file(cache), cache.join("link"));
    fs::hard_link(&file, &link).unwrap();
    answer(start(cache));
    let contents = fs::read(&file).unwrap();
    fs::write(&link, "changed").unwrap();
    let same = fs::read(&file).unwrap() == b"changed";
    fs::write(&file, contents).and_then(|()| fs::remove_file(link)).unwrap();
    same
}

#[test]
fn eight_processes_on_one_cold_cache_leave_one_file_that_the_next_loads() {
    let Some(folder) = parent() else { return };
    let cache = folder.path().join("not/yet/there");
    for child in [(); 8].map(|()| start(&cache)) {
        answer(child);
    }
    assert!(is_loaded(&cache));
}

#[test]
fn a_truncated_file_is_rebuilt() {
    let Some(cache) = parent() else { return };
    answer(start(cache.path()));
    let file = fs::File::options().write(true).open(only_file(cache.path())).unwrap();
    file.set_len(file.metadata().unwrap().len() / 2).unwrap();
    assert!(!is_loaded(cache.path()));
    assert!(is_loaded(cache.path()));
}

#[test]
fn a_folder_that_cannot_be_written_is_not_an_error() {
    let Some(folder) = parent() else { return };
    // Not even root can make a folder inside a file.
    let file = folder.path().join("file");
    fs::write(&file, "").unwrap();
    answer(start(&file.join("cache")));
    assert_eq!(files(folder.path()), [file]);
}
