//! Devices and memory that several parties use at once: threads, other devices, and work that is still queued.

use anygemm::{Device, DeviceId, Gemm, Matrix, bf16, matmul};
use testkit::needs::devices;
use testkit::{Case, Host, assert_same, split_plans};

/// Eight threads queue one shape on data of their own, so they share its kernel and contend for any workspace.
pub fn eight_threads_multiply(device: &Device, plan: &str) {
    let rounds = if matches!(device.id(), DeviceId::Cuda(_)) { 400 } else { 4 };
    let cases: Vec<_> = (0..8).map(|seed| Case::dense([64, 64, 2048], seed).plan(plan)).collect();
    let answers: Vec<_> = cases.iter().map(|case| case.expected().elements::<f32>()).collect();
    std::thread::scope(|scope| {
        for (thread, (case, expected)) in cases.iter().zip(&answers).enumerate() {
            scope.spawn(move || {
                let (a, b) = (case.a.upload::<bf16>(device), case.b.upload::<bf16>(device));
                let gemm = Gemm::new(&a, &b).plan(case.plan);
                // Allocating between the calls would space them out.
                let mut outputs: Vec<Matrix<f32>> = (0..rounds).map(|_| case.d.upload(device)).collect();
                outputs.iter_mut().for_each(|d| gemm.run(d).unwrap());
                for (round, d) in outputs.iter().enumerate() {
                    let context = format!("{device}, plan {plan:?}, thread {thread}, round {round}");
                    assert_same(&d.to_vec().unwrap(), expected, context);
                }
            });
        }
    });
}

#[test]
fn eight_threads_share_one_device_also_with_split_k() {
    for device in devices() {
        [""].iter().chain(split_plans(&device)).for_each(|plan| eight_threads_multiply(&device, plan));
    }
}

/// One thread takes each step on every device before it takes the next step on any.
pub fn one_thread_alternates(devices: &[Device]) {
    let cases: Vec<_> = (0..devices.len()).map(|seed| Case::dense([72, 40, 64], seed as u64)).collect();
    let pairs = || cases.iter().zip(devices);
    let a: Vec<_> = pairs().map(|(case, device)| case.a.upload::<bf16>(device)).collect();
    let b: Vec<_> = pairs().map(|(case, device)| case.b.upload::<bf16>(device)).collect();
    let d: Vec<_> = a.iter().zip(&b).map(|(a, b)| matmul(a, b).unwrap()).collect();
    drop((a, b));
    for ((case, device), d) in pairs().zip(d) {
        assert_same(&d.to_vec().unwrap(), &case.expected().elements(), device);
    }
}

#[test]
fn one_thread_uses_all_devices_in_turn() {
    let mut all = devices();
    all.extend([DeviceId::Cuda(1), DeviceId::OpenCl(1)].into_iter().flat_map(Device::open));
    one_thread_alternates(&all);
}

#[test]
fn a_matrix_may_be_dropped_while_its_work_is_queued() {
    let case = Case::dense([256, 256, 256], 0);
    let (expected, nan) = (case.expected().elements::<bf16>(), Host::filled([256, 256], f32::NAN));
    for device in devices() {
        let (a, b) = (case.a.upload::<bf16>(&device), case.b.upload::<bf16>(&device));
        let mut outputs: Vec<_> = (0..16).map(|_| matmul(&a, &b).unwrap()).collect();
        outputs.drain(..8);
        drop((a, b));
        // An allocator hands out what was freed last, so these take the place of any memory released too early.
        let successors: Vec<_> = (0..10).map(|_| nan.upload::<bf16>(&device)).collect();
        outputs.iter().for_each(|d| assert_same(&d.to_vec().unwrap(), &expected, &device));
        successors.iter().for_each(|matrix| assert_same(&matrix.to_vec().unwrap(), &nan.elements(), &device));
    }
}

#[test]
fn queued_calls_and_writes_take_effect_in_order() {
    let x = Host::integers([256, 256], 1);
    let rotation = Host::singles([256, 256], |[.., row, column]| f32::from((row + 1) % 256 == column));
    let expected = Host::singles([256, 256], |[.., row, column]| x.at([0, 0, row, (column + 256 - 20) % 256]));
    for device in devices() {
        let mut rotation = rotation.upload::<bf16>(&device);
        let (mut here, mut there) = (x.upload::<bf16>(&device), device.zeros::<bf16>([256, 256]).unwrap());
        for _ in 0..20 {
            Gemm::new(&here, &rotation).run(&mut there).unwrap();
            std::mem::swap(&mut here, &mut there);
        }
        rotation.write(&vec![bf16::NAN; 256 * 256]).unwrap();
        assert_same(&here.to_vec().unwrap(), &expected.elements(), &device);
    }
}
