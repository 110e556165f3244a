//! Eight threads mix types, shapes, epilogues and K splits for a while. Every result is checked, and memory stays flat.
//! `ANYGEMM_SECONDS` says for how long.

use std::time::{Duration, Instant};

use anygemm::{DType, Device, Each, Gemm, Matrix, bf16, f16};
use testkit::child::{answer, command, is_child};
use testkit::needs::{opencl, runs_slow_cases};
use testkit::{Case, Float, Host, assert_same, kernel_plans, resident, rounded, say, setting, split_plans};

pub const THREADS: usize = 8;
/// Memory is measured after each, and the first fills the caches.
const LAPS: u32 = 4;
/// What allocators and drivers may come to keep for themselves.
const HOST_SLACK: usize = 16 << 20;

/// Downloads a queued result and compares it.
type Check = Box<dyn FnOnce()>;
/// Queues a call with this alpha. That changes from round to round, so no stale result in reused memory is right.
type Job = Box<dyn Fn(f32) -> Check + Sync>;

fn check<D: Float>(d: anygemm::Result<Matrix<D>>, expected: Vec<f32>, what: String) -> Check {
    let d = d.unwrap_or_else(|error| panic!("{what}: {error}"));
    Box::new(move || assert_same(&d.to_vec().unwrap(), &rounded(&expected), format!("{what} on {}", d.device())))
}

fn plain<T: Float, D: Float>(device: &Device, case: Case) -> Job {
    let (a, b, sums) = (case.a.upload::<T>(device), case.b.upload::<T>(device), case.expected().elements::<f32>());
    Box::new(move |alpha| {
        let gemm = Gemm::new(&a, &b).alpha(alpha).plan(case.plan);
        check(gemm.compute::<D>(), sums.iter().map(|sum| alpha * sum).collect(), format!("{gemm:?}, {:?}", case.plan))
    })
}

/// A layer of integers, whose inputs are uploaded anew and dropped while the call is queued.
fn quantised(device: &Device, seed: u64) -> Job {
    let (device, case) = (device.clone(), Case::dense([24, 48, 128], seed));
    let (sums, bias) = (case.expected().elements::<f32>(), Host::integers([48], seed));
    Box::new(move |alpha| {
        let [x, w] = [&case.a, &case.b].map(|host| {
            let bytes: Vec<_> = host.elements::<f32>().into_iter().map(|value| value as i8).collect();
            device.upload(&bytes, host.layout).unwrap()
        });
        let added = bias.upload::<f32>(&device);
        let gemm = Gemm::new(&x, &w).epilogue(|acc| (acc * alpha + added.per_column()).relu());
        let expected = sums.iter().enumerate().map(|(at, sum)| (alpha * sum + bias.at([0, 0, 0, at % 48])).max(0.0));
        check(gemm.compute::<f32>(), expected.collect(), "a quantised layer".into())
    })
}

/// The first step of a softmax, which is exact.
fn below_the_largest(device: &Device, seed: u64) -> Job {
    let case = Case::dense([40, 56, 64], seed);
    let (a, b, sums) = (case.a.upload::<f16>(device), case.b.upload::<f16>(device), case.expected().elements::<f32>());
    Box::new(move |alpha| {
        let gemm = Gemm::new(&a, &b).alpha(alpha).epilogue(|acc| &acc - acc.largest(Each::Row));
        let expected = sums.chunks(56).flat_map(|row| {
            let largest = row.iter().copied().fold(f32::MIN, f32::max);
            row.iter().map(move |sum| alpha * (sum - largest))
        });
        check(gemm.compute::<f16>(), expected.collect(), "a reduction of rows".into())
    })
}

/// One thread's calls, on data of its own.
fn jobs(device: &Device, seed: u64) -> Vec<Job> {
    let batch = Case::of(Host::integers([3, 17, 33], seed), Host::integers([33, 9], seed + 1), [3, 17, 9]);
    let mut jobs = vec![plain::<f32, f32>(device, batch), quantised(device, seed), below_the_largest(device, seed)];
    for plan in kernel_plans(device, DType::Bf16) {
        jobs.push(plain::<bf16, bf16>(device, Case::dense([136, 264, 128], seed).plan(plan)));
    }
    // Their workspaces differ in size.
    for (index, plan) in split_plans(device).iter().enumerate() {
        jobs.push(plain::<bf16, f32>(device, Case::dense([64, 64 << (index % 2), 2048], seed).plan(plan)));
    }
    jobs
}

/// Queues all the jobs and then checks them, in rounds until `end`. Returns how many calls that made.
fn work(jobs: &[Job], thread: usize, end: Instant) -> usize {
    let mut rounds = 0;
    while rounds < 2 || Instant::now() < end {
        rounds += 1;
        let (turn, alpha) = (thread + rounds, (2 + rounds % 7) as f32);
        let checks: Vec<_> = (0..jobs.len()).map(|job| jobs[(turn + job) % jobs.len()](alpha)).collect();
        checks.into_iter().for_each(|check| check());
    }
    rounds * jobs.len()
}

fn lap(all: &[Vec<Job>], length: Duration) -> usize {
    let end = Instant::now() + length;
    std::thread::scope(|scope| {
        let start = |thread: usize| scope.spawn(move || work(&all[thread], thread, end));
        let threads: Vec<_> = (0..all.len()).map(start).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).sum()
    })
}

/// Gives each thread one of the devices, in a child process so that no other test's memory counts. `held` is the bytes
/// that the process has on the devices when they are idle.
pub fn mix_calls(seconds: u64, open: impl FnOnce() -> [Device; THREADS], held: impl Fn(&[Device]) -> usize) {
    let endure = || {
        let (devices, length) = (open(), Duration::from_secs(setting("ANYGEMM_SECONDS").unwrap_or(seconds)));
        let all: Vec<_> = devices.iter().zip(0..).map(|(device, thread)| jobs(device, 2 * thread)).collect();
        // Compiling is not part of the time.
        let (mut calls, mut bytes) = (lap(&all, Duration::ZERO), Vec::new());
        devices.iter().for_each(Device::finish_compiling);
        for _ in 0..LAPS {
            calls += lap(&all, length / LAPS);
            devices.iter().for_each(|device| device.synchronize().unwrap());
            bytes.push([resident(), held(&devices)]);
        }
        let kib: Vec<_> = bytes.iter().map(|bytes| bytes.map(|bytes| bytes >> 10)).collect();
        let report = format!("{}: {calls} calls in {length:?}; KiB of process and device: {kib:?}", devices[0]);
        let [host, device] = bytes[0];
        assert!(bytes.iter().all(|later| later[0] <= host + HOST_SLACK && later[1] <= device), "{report}");
        report
    };
    if !is_child(endure) {
        say(&answer(command().spawn().unwrap()));
    }
}

fn mix_calls_on(device: Device) {
    mix_calls(1, || std::array::from_fn(|_| device.clone()), |_| device.workspace());
}

#[test]
fn eight_threads_mix_calls_on_the_cpu_in_flat_memory() {
    mix_calls_on(Device::cpu());
}

#[test]
fn eight_threads_mix_calls_on_opencl_in_flat_memory() {
    let Some(device) = opencl().filter(|_| runs_slow_cases()) else { return };
    mix_calls_on(device);
}
