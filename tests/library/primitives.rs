//! Each primitive keeps its contract when it is used alone, on every device that is present; and a fault planted in
//! an Intel kernel does not get past the emulation. Devices remember their kernels, so each test has a process of its
//! own, and each fault a device of its own.

use anygemm::{DType, Device, DeviceId, Error, Layout, Result, Target};
use kernels::probe::{self, Probe};
use testkit::child::alone;
use testkit::needs::{accelerators, emulator};
use testkit::{Case, Host};

use crate::sites::Site;

/// Each device with each of the plans that it has.
fn plans(everywhere: &[&'static str], cuda: &[&'static str], hopper: &[&'static str]) -> Vec<(Device, &'static str)> {
    let of = |device: Device| {
        let (is_cuda, is_hopper) = (matches!(device.id(), DeviceId::Cuda(_)), device.target() == Some(Target::Sm90a));
        let lists = [(true, everywhere), (is_cuda, cuda), (is_hopper, hopper)].into_iter().filter(|&(has, _)| has);
        lists.flat_map(|(_, plans)| plans).map(|&plan| (device.clone(), plan)).collect::<Vec<_>>()
    };
    accelerators().into_iter().flat_map(of).collect()
}

fn a_at(row: usize, k: usize) -> f32 {
    ((row * 31 + k * 17 + row * k) % 13) as f32 - 6.0
}

fn b_at(k: usize, column: usize) -> f32 {
    a_at(column + 5, k + 3)
}

fn matrix([rows, columns]: [usize; 2], at: impl Fn(usize, usize) -> f32) -> Vec<f32> {
    (0..rows * columns).map(|index| at(index / columns, index % columns)).collect()
}

fn product([m, n, k]: [usize; 3]) -> Vec<f32> {
    matrix([m, n], |row, column| (0..k).map(|k| a_at(row, k) * b_at(k, column)).sum())
}

/// D after `probe` ran in place of the GEMM, on row-major or column-major inputs.
fn run(
    on: (&Device, Option<Target>),
    probe: Probe,
    plan: &str,
    [m, n, k]: [usize; 3],
    by_rows: bool,
) -> Result<Vec<f32>> {
    let operand = |[rows, columns]: [usize; 2], at: fn(usize, usize) -> f32| {
        let layout = if by_rows { Layout::from([rows, columns]) } else { Layout::from([columns, rows]).t() };
        Host::singles(layout, |index| at(index[2], index[3])).to(DType::Bf16)
    };
    let case = Case::of(operand([m, k], a_at), operand([k, n], b_at), [m, n]);
    let plan = format!("swap=0,overlap=0,store=direct,{plan}").parse()?;
    Ok(probe::with(probe, || case.call(on.0, on.1, plan))?.outputs[0].elements())
}

#[test]
fn an_mma_multiplies_a_stage_into_fragments_that_cover_the_tile() {
    alone(|| {
        let others = ["mma=mma.sync,warps=2x2", "mma=mma.sync,warps=4x1,swizzle=0"];
        for (device, plan) in plans(&["mma=fma,warps=4x2"], &others, &["mma=wgmma", "mma=wgmma,swizzle=32"]) {
            for by_rows in [true, false] {
                let full = format!("tile=64x32x16,split=1,cluster=1x1,{plan}");
                let d = run((&device, None), Probe::Mma, &full, [64, 32, 16], by_rows);
                assert_eq!(d.unwrap(), product([64, 32, 16]), "{plan} on {device}");
            }
        }
    });
}

#[test]
fn a_copy_delivers_every_step_in_order_with_zeros_outside() {
    alone(|| {
        let (everywhere, hopper) =
            (["mma=fma,copy=load,stages=1", "mma=fma,copy=load,stages=2"], ["copy=tma,cluster=1x2"]);
        // K is five and a half steps, and D is wide enough to show the rest of the sixth.
        let expected = matrix([136, 96], |row, k| if k < 88 { a_at(row, k) } else { 0.0 });
        for (device, plan) in plans(&everywhere, &["mma=fma,copy=async,stages=3"], &hopper) {
            for by_rows in [true, false] {
                let full = format!("tile=64x32x16,split=1,{plan}");
                let d = run((&device, None), Probe::Copy, &full, [136, 96, 88], by_rows);
                assert_eq!(d.unwrap(), expected, "{plan} on {device}");
            }
        }
    });
}

#[test]
fn a_reduction_gives_every_member_the_whole_teams_result() {
    alone(|| {
        let plain = plans(&["mma=fma,copy=load"], &[], &[]).into_iter().map(|(device, plan)| (device, None, plan, 128));
        let intel = emulator().into_iter().flat_map(|device| {
            [(Target::Dg2, 32), (Target::Bmg, 64)]
                .map(|(target, size)| (device.clone(), Some(target), "copy=load", size))
        });
        for (device, target, plan, size) in plain.chain(intel) {
            let full = format!("tile=16x128x16,warps=2x2,split=1,{plan}");
            let d = run((&device, target), Probe::Reduce, &full, [1, size, 128], true);
            assert_eq!(d.unwrap(), vec![(0..size).map(|k| a_at(0, k)).sum::<f32>(); size], "{device}, {target:?}");
        }
    });
}

#[test]
fn a_fault_in_a_lane_layout_gives_a_wrong_result() {
    alone(|| {
        let Some(site) = Site::emulated(Target::Bmg) else { return };
        let (lane, size) = ("get_sub_group_local_id()", [32, 64, 64]);
        for (target, copy) in [(Target::Dg2, "load"), (Target::Bmg, "block")] {
            let faults = [(lane, lane, true), (lane, "(get_sub_group_local_id() ^ 1)", false), (".s1;", ".s2;", false)];
            for (sound, faulty, right) in faults {
                let (device, plan) = (site.apart().device, format!("tile=32x64x32,split=1,copy={copy}"));
                let d = run((&device, Some(target)), Probe::Fault(sound, faulty), &plan, size, true).unwrap();
                assert_eq!(d == product(size), right, "{faulty} on {target}");
            }
        }
    });
}

#[test]
fn a_broken_block_rule_is_an_error_that_names_it() {
    alone(|| {
        let Some(site) = Site::emulated(Target::Bmg) else { return };
        let faults =
            [("16b_8r16x2c(", "16b_8r16x2c(16 + ", "base"), ("(int2)((int)", "(int2)(1 + (int)", "coordinate")];
        for (sound, faulty, rule) in faults {
            let (device, plan) = (site.apart().device, "tile=8x64x32,split=1,copy=block");
            match run((&device, Some(Target::Bmg)), Probe::Fault(sound, faulty), plan, [32, 64, 64], true) {
                Err(Error::Driver(message)) => assert!(message.contains(rule), "{message}"),
                other => panic!("{faulty} gave {other:?}"),
            }
        }
    });
}
