//! How a process starts on CUDA: what it loads, how long its first call takes, and how it shares the driver's cache.
//! These tests are a program of their own and take turns, so that nothing else runs while one is timed.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::MutexGuard;
use std::time::Instant;

use anygemm::{Device, DeviceId, bf16, matmul};
use testkit::child::{answer, command, is_child};
use testkit::{needs, say};

const COLD_LIMIT_MS: f64 = 1000.0;
const WARM_LIMIT_MS: f64 = 30.0;

/// In a child, runs `body`. In the parent, gives the right to start children, if there is a GPU.
fn turn(body: impl FnOnce() -> String) -> Option<MutexGuard<'static, ()>> {
    let turn = (!is_child(body)).then(testkit::take_turn)?;
    needs::cuda().map(|_| turn)
}

/// Makes and checks this process's first product, and returns the milliseconds from the call to its completion.
fn first_call() -> String {
    const SIZE: usize = 2048;
    let device = Device::best().unwrap();
    assert_eq!(device.id(), DeviceId::Cuda(0));
    let ones = device.upload(&vec![bf16::ONE; SIZE * SIZE], [SIZE, SIZE]).unwrap();
    device.synchronize().unwrap();

    let start = Instant::now();
    let d = matmul(&ones, ones.t()).unwrap();
    device.synchronize().unwrap();
    let elapsed = start.elapsed();

    assert!(d.to_vec().unwrap().iter().all(|&sum| sum == bf16::from_f32(SIZE as f32)));
    (elapsed.as_secs_f64() * 1e3).to_string()
}

fn start(cache: &Path) -> Child {
    command().env("CUDA_CACHE_PATH", cache).env_remove("CUDA_CACHE_DISABLE").spawn().unwrap()
}

/// The files below a folder, with their lengths.
fn files(folder: &Path) -> Vec<(PathBuf, u64)> {
    let length = |path: &Path| path.metadata().unwrap().len();
    let below = |path: PathBuf| if path.is_dir() { files(&path) } else { vec![(path.clone(), length(&path))] };
    fs::read_dir(folder).unwrap().flat_map(|entry| below(entry.unwrap().path())).collect()
}

fn bytes(folder: &Path) -> u64 {
    files(folder).iter().map(|(_, length)| length).sum()
}

#[test]
fn a_first_call_is_quick_with_a_cold_cache_and_with_a_warm_one() {
    let Some(_turn) = turn(first_call) else { return };
    let caches = [(); 3].map(|()| tempfile::tempdir().unwrap());
    let median = |state: &str| {
        let mut times = caches.each_ref().map(|cache| answer(start(cache.path())).parse::<f64>().unwrap());
        say(&format!("first call with a {state} cache: {times:.1?} ms"));
        times.sort_by(f64::total_cmp);
        times[1]
    };
    let (cold, warm) = (median("cold"), median("warm"));
    assert!(cold < COLD_LIMIT_MS, "with a cold cache the median is {cold:.1} ms");
    assert!(warm < WARM_LIMIT_MS, "with a warm cache the median is {warm:.1} ms");
}

#[test]
fn eight_processes_share_one_cold_cache() {
    let Some(_turn) = turn(first_call) else { return };
    let cache = tempfile::tempdir().unwrap();
    for child in [(); 8].map(|()| start(cache.path())) {
        answer(child);
    }
    assert!(bytes(cache.path()) > 0, "the processes did not use the cache");
    answer(start(cache.path()));
}

#[test]
fn truncated_cache_files_are_rebuilt() {
    let Some(_turn) = turn(first_call) else { return };
    for divisor in [2, u64::MAX] {
        let cache = tempfile::tempdir().unwrap();
        answer(start(cache.path()));
        let whole = bytes(cache.path());
        assert!(whole > 0, "the process did not use the cache");
        for (path, length) in files(cache.path()) {
            fs::File::options().write(true).open(path).unwrap().set_len(length / divisor).unwrap();
        }
        let cut = bytes(cache.path());

        answer(start(cache.path()));
        let rebuilt = bytes(cache.path());
        assert!(rebuilt > whole * 3 / 4, "the cache had {whole} bytes, was cut to {cut} and now has {rebuilt}");
    }
}

/// Whether a file is one of NVIDIA's libraries that the driver does not bring.
#[cfg(target_os = "linux")]
fn needs_a_toolkit(file: &str) -> bool {
    let starts = |prefixes: &[&str]| prefixes.iter().any(|prefix| file.starts_with(prefix));
    starts(&["libcu", "libnv", "libnccl", "libnpp"]) && !starts(&["libcuda.so", "libnvidia-"])
}

#[test]
#[cfg(target_os = "linux")]
fn no_nvidia_library_but_the_drivers_is_loaded() {
    let mapped_libraries = || {
        first_call();
        let maps = fs::read_to_string("/proc/self/maps").unwrap();
        let files = maps.lines().filter_map(|line| Some(line.rsplit_once('/')?.1)).filter(|file| file.contains(".so"));
        files.collect::<std::collections::BTreeSet<_>>().into_iter().collect::<Vec<_>>().join(" ")
    };
    assert!(["libcudart.so.13", "libcublasLt.so.13", "libnvrtc.so.13"].into_iter().all(needs_a_toolkit));
    let Some(_turn) = turn(mapped_libraries) else { return };
    // A cold cache, so that the driver's compiler is loaded too.
    let cache = tempfile::tempdir().unwrap();
    let libraries = answer(start(cache.path()));
    say(&format!("libraries after a first call: {libraries}"));
    assert!(libraries.contains("libcuda.so"));
    assert_eq!(libraries.split(' ').filter(|file| needs_a_toolkit(file)).collect::<Vec<_>>(), [""; 0]);
}
