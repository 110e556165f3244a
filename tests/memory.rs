//! What calls take of the host's and the device's memory. The tests count the whole process, so they take turns.

use std::alloc::{GlobalAlloc, Layout as Block, System};
use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Instant;

use anygemm::{Device, DeviceId, Each, Gemm, bf16};
use testkit::needs::{accelerators, devices};
use testkit::{assert_error, resident, say, take_turn};

static LIVE: AtomicUsize = AtomicUsize::new(0);
static PEAK: AtomicUsize = AtomicUsize::new(0);
thread_local!(static ALLOCATIONS: Cell<usize> = const { Cell::new(0) });

struct Counting;

// SAFETY: it passes each request on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, block: Block) -> *mut u8 {
        PEAK.fetch_max(LIVE.fetch_add(block.size(), Relaxed) + block.size(), Relaxed);
        ALLOCATIONS.set(ALLOCATIONS.get() + 1);
        // SAFETY: the caller keeps the same contract.
        unsafe { System.alloc(block) }
    }

    unsafe fn dealloc(&self, memory: *mut u8, block: Block) {
        LIVE.fetch_sub(block.size(), Relaxed);
        // SAFETY: as above.
        unsafe { System.dealloc(memory, block) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

/// By CUDA's driver, or else the workspace.
fn on_device(device: &Device) -> usize {
    device.synchronize().unwrap();
    #[cfg(cuda)]
    if device.cuda_stream().is_some() {
        let (free, total) = anygemm::cudarc::driver::result::mem_get_info().unwrap();
        return total - free;
    }
    device.workspace()
}

#[test]
fn memory_stays_flat_over_calls_of_changing_shapes() {
    const MIB: usize = 1 << 20;
    /// More than the caches hold, so that they have to forget.
    const SHAPES: usize = 9216;
    let _turn = take_turn();
    for device in devices() {
        let (calls, [rows, n, k], plan) = match device.id() {
            DeviceId::Cuda(_) => (100_000, [1024, 256, 4096], ""),
            DeviceId::Cpu if !testkit::needs::runs_slow_cases() => continue,
            DeviceId::Cpu => (3 * SHAPES, [96, 8, 800], ""),
            _ => (3 * SHAPES, [96, 8, 800], "mma=fma,tile=16x16x16,teams=1,split=2,fixup=pass,swap=0"),
        };
        let plan = plan.parse().unwrap();
        let x = device.upload(&vec![bf16::ONE; rows * k], [rows, k]).unwrap();
        let w = device.upload(&vec![bf16::ONE; n * k], [n, k]).unwrap();
        let (mut y, start) = (device.zeros::<f32>([rows, n]).unwrap(), Instant::now());

        // The most that the heap, the process and the device hold, once the caches are full and then until the end.
        let mut peaks = [[0; 3]; 2];
        for call in 0..calls {
            let (m, depth) = (1 + call * 37 % rows, k - 8 * (call % SHAPES / rows));
            let [a, b] = [x.view().rows(..m).unwrap(), w.view()].map(|view| view.columns(..depth).unwrap());
            Gemm::new(a, b.t()).plan(plan).run(y.view_mut().rows(..m).unwrap()).unwrap();
            if call == calls - 1 {
                assert_eq!(y.to_vec().unwrap()[..m * n], vec![depth as f32; m * n], "{device}");
            }
            if call % 256 == 255 {
                let (device_bytes, peaks) = (on_device(&device), &mut peaks[usize::from(call >= 2 * SHAPES)]);
                for (peak, now) in peaks.iter_mut().zip([LIVE.load(Relaxed), resident(), device_bytes]) {
                    *peak = now.max(*peak);
                }
            }
        }
        let [early, late] = peaks;
        let [before, after] = peaks.map(|peaks| peaks.map(|bytes| bytes >> 10));
        say(&format!(
            "{device}: {calls} calls in {:.1?}; KiB of heap, process, device: {before:?}, then {after:?}",
            start.elapsed()
        ));
        assert!(late[0] <= early[0] + MIB / 2 && late[1] <= early[1] + 16 * MIB && late[2] <= early[2], "{device}");
        assert!(device.workspace() <= device.workspace_limit());
    }
}

#[test]
fn a_repeated_call_allocates_no_more_than_a_prepared_one_and_on_cuda_nothing() {
    let _turn = take_turn();
    for device in devices() {
        let (x, bias) = (device.zeros::<bf16>([32, 64]).unwrap(), device.zeros::<bf16>([8]).unwrap());
        let mut y = device.zeros::<bf16>([8, 8]).unwrap();
        let mut allocations = |run: &dyn Fn(usize, &mut anygemm::Matrix<bf16>) -> anygemm::Result<()>| {
            run(0, &mut y).unwrap();
            let before = ALLOCATIONS.get();
            [8, 16, 24].into_iter().for_each(|first| run(first, &mut y).unwrap());
            ALLOCATIONS.get() - before
        };
        let plain = |first: usize| {
            let rows = x.view().rows(first..first + 8).unwrap();
            Gemm::new(rows, rows.t()).alpha(first as f32 + 0.5)
        };
        let fused = plain(0).epilogue(|acc| (acc + &bias).relu());
        let [ready, ready_fused] = [&plain(0), &fused].map(|gemm| gemm.prepare().unwrap());
        let prepared = [allocations(&|_, y| ready.run(y)), allocations(&|_, y| ready_fused.run(y))];
        assert_eq!(
            [allocations(&|first, y| plain(first).run(y)), allocations(&|_, y| fused.run(y))],
            prepared,
            "{device}"
        );
        assert!(prepared == [0; 2] || !matches!(device.id(), DeviceId::Cuda(_)), "{prepared:?}");
    }
}

#[test]
fn lowering_the_workspace_limit_frees_memory_and_binds_every_plan() {
    let _turn = take_turn();
    for device in accelerators() {
        let (default, x) = (device.workspace_limit(), device.upload(&[1.0f32; 4 << 12], [4, 1 << 12]).unwrap());
        let (free, mut y) = (Gemm::new(&x, x.t()), device.zeros::<f32>([4, 4]).unwrap());
        let split = free.clone().plan("split=4,fixup=pass".parse().unwrap());
        let prepared = split.prepare().unwrap();
        [&free, &split].into_iter().for_each(|gemm| gemm.run(&mut y).unwrap());
        let bytes = prepared.workspace();
        assert!(bytes > 0 && (bytes..=default).contains(&device.workspace()) && default >= 1 << 30);

        device.set_workspace_limit(0);
        assert_eq!((device.workspace(), device.workspace_limit()), (0, 0));
        assert_error!(prepared.run(&mut y), Invalid, bytes, "limit is now 0");
        assert_error!(split.run(&mut y), Unsupported, "above the limit of 0");
        assert_eq!(free.compute::<f32>().unwrap().to_vec().unwrap(), [4096.0; 16]);
        free.run(&mut y).unwrap();
        assert_eq!(device.workspace(), 0);

        device.set_workspace_limit(usize::MAX);
        prepared.run(&mut y).unwrap();
        assert_eq!(
            (y.to_vec().unwrap(), device.workspace(), device.workspace_limit()),
            (vec![4096.0; 16], bytes, default)
        );
    }
}

#[test]
fn on_the_cpu_a_reduction_over_a_million_small_matrices_takes_little_beside_its_sums() {
    const COUNT: usize = 1_000_000;
    let _turn = take_turn();
    let x = Device::cpu().upload(&vec![1.0f32; 4 * COUNT], [COUNT, 2, 2]).unwrap();
    let before = LIVE.load(Relaxed);
    PEAK.store(before, Relaxed);
    let sum = Gemm::new(&x, &x).epilogue(|acc| acc.sum(Each::Call)).compute::<f32>().unwrap();
    assert_eq!(sum.to_vec().unwrap(), [8e6]);
    let taken = PEAK.load(Relaxed) - before;
    assert!(taken < 4 << 20, "it took {taken} bytes");
}
