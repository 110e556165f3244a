//! Each primitive keeps its contract when it is used alone, on every device that is present; and a fault planted in
//! an Intel kernel does not get past the emulation. Devices remember their kernels, so each test has a process of its own.

use anygemm::{Device, DeviceId, Error, Gemm, Layout, Result, Target, bf16};
use kernels::probe::{self, Probe};
use testkit::child::isolated;
use testkit::needs::{accelerators, emulator};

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
    let upload = |[rows, columns]: [usize; 2], at: fn(usize, usize) -> f32| {
        let (values, layout) = match by_rows {
            true => (matrix([rows, columns], at), Layout::from([rows, columns])),
            false => (matrix([columns, rows], |column, row| at(row, column)), Layout::from([columns, rows]).t()),
        };
        on.0.upload(&values.into_iter().map(bf16::from_f32).collect::<Vec<_>>(), layout)
    };
    let (a, b, mut d) = (upload([m, k], a_at)?, upload([k, n], b_at)?, on.0.upload(&vec![f32::NAN; m * n], [m, n])?);
    let gemm = Gemm::new(&a, &b).plan(format!("swap=0,overlap=0,store=direct,{plan}").parse()?);
    probe::with(probe, || on.1.into_iter().fold(gemm, Gemm::target).run(&mut d))?;
    d.to_vec()
}

#[test]
fn an_mma_multiplies_a_stage_into_fragments_that_cover_the_tile() {
    isolated(
        |child| child,
        || {
            let others = ["mma=mma.sync,warps=2x2", "mma=mma.sync,warps=4x1,swizzle=0"];
            for (device, plan) in plans(&["mma=fma,warps=4x2"], &others, &["mma=wgmma", "mma=wgmma,swizzle=32"]) {
                for by_rows in [true, false] {
                    let d = run(
                        (&device, None),
                        Probe::Mma,
                        &format!("tile=64x32x16,split=1,cluster=1x1,{plan}"),
                        [64, 32, 16],
                        by_rows,
                    );
                    assert_eq!(d.unwrap(), product([64, 32, 16]), "{plan} on {device}");
                }
            }
        },
    );
}

#[test]
fn a_copy_delivers_every_step_in_order_with_zeros_outside() {
    isolated(
        |child| child,
        || {
            let (everywhere, hopper) =
                (["mma=fma,copy=load,stages=1", "mma=fma,copy=load,stages=2"], ["copy=tma,cluster=1x2"]);
            // K is five and a half steps, and D is wide enough to show the rest of the sixth.
            let expected = matrix([136, 96], |row, k| if k < 88 { a_at(row, k) } else { 0.0 });
            for (device, plan) in plans(&everywhere, &["mma=fma,copy=async,stages=3"], &hopper) {
                for by_rows in [true, false] {
                    let d = run(
                        (&device, None),
                        Probe::Copy,
                        &format!("tile=64x32x16,split=1,{plan}"),
                        [136, 96, 88],
                        by_rows,
                    );
                    assert_eq!(d.unwrap(), expected, "{plan} on {device}");
                }
            }
        },
    );
}

#[test]
fn a_reduction_gives_every_member_the_whole_teams_result() {
    isolated(
        |child| child,
        || {
            let plain =
                plans(&["mma=fma,copy=load"], &[], &[]).into_iter().map(|(device, plan)| (device, None, plan, 128));
            let intel = emulator().into_iter().flat_map(|device| {
                [(Target::Dg2, 32), (Target::Bmg, 64)]
                    .map(|(target, size)| (device.clone(), Some(target), "copy=load", size))
            });
            for (device, target, plan, size) in plain.chain(intel) {
                let d = run(
                    (&device, target),
                    Probe::Reduce,
                    &format!("tile=16x128x16,warps=2x2,split=1,{plan}"),
                    [1, size, 128],
                    true,
                );
                assert_eq!(d.unwrap(), vec![(0..size).map(|k| a_at(0, k)).sum::<f32>(); size], "{device}, {target:?}");
            }
        },
    );
}

#[test]
fn a_fault_in_a_lane_layout_gives_a_wrong_result() {
    isolated(
        |child| child,
        || {
            let Some(device) = emulator() else { return };
            let (lane, size) = ("get_sub_group_local_id()", [32, 64, 64]);
            for (target, copy) in [(Target::Dg2, "load"), (Target::Bmg, "block")] {
                let faults =
                    [(lane, lane, true), (lane, "(get_sub_group_local_id() ^ 1)", false), (".s1;", ".s2;", false)];
                for (raster, (sound, faulty, right)) in (1..).zip(faults) {
                    let plan = format!("tile=32x64x32,split=1,copy={copy},raster={raster}");
                    let d = run((&device, Some(target)), Probe::Fault(sound, faulty), &plan, size, true).unwrap();
                    assert_eq!(d == product(size), right, "{faulty} on {target}");
                }
            }
        },
    );
}

#[test]
fn a_broken_block_rule_is_an_error_that_names_it() {
    isolated(
        |child| child,
        || {
            let Some(device) = emulator() else { return };
            let faults =
                [("16b_8r16x2c(", "16b_8r16x2c(16 + ", "base"), ("(int2)((int)", "(int2)(1 + (int)", "coordinate")];
            for (raster, (sound, faulty, rule)) in (11..).zip(faults) {
                let plan = format!("tile=8x64x32,split=1,copy=block,raster={raster}");
                match run((&device, Some(Target::Bmg)), Probe::Fault(sound, faulty), &plan, [32, 64, 64], true) {
                    Err(Error::Driver(message)) => assert!(message.contains(rule), "{message}"),
                    other => panic!("{faulty} gave {other:?}"),
                }
            }
        },
    );
}
