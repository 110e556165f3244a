//! Runs the kernels that may stand in for a family's member, or take over from it, and compares their bits.

use kernels::problem::{DType, Precision};
use testkit::{needs, numbers};

use super::*;
use crate::api::device::Device;
use crate::api::expr::{Each, Expr};
use crate::api::layout::Layout;
use crate::api::problem::Problem;
use crate::api::validate::Machine;
use crate::parallel;
use crate::planner::{Choice, Family, Kind, Order};
use crate::runtime::{DeviceId, Operands, Region};

/// The bytes of every output under each plan. The operands are fractions times `scale`.
fn results(device: &Device, product: &Product, chip: &Chip, choices: &[Choice], scale: f64) -> Vec<Vec<u8>> {
    let (runtime, mut rng) = (device.runtime(), fastrand::Rng::with_seed(1));
    let inputs = product.read().enumerate().map(|(index, matrix)| {
        let part = matrix.dtype.part();
        let number = |_| {
            let value = match () {
                _ if product.method.sparse.is_some() && index == 2 => 0.0,
                _ if part.is_integer() => f64::from(rng.u8(..100)),
                _ => scale * (2.0 * rng.f64() - 1.0),
            };
            let bits = numbers::encode(part, numbers::stored(part, value));
            bits.to_le_bytes().into_iter().take(part.size())
        };
        let bytes: Vec<_> = (0..matrix.bytes() / part.size()).flat_map(number).collect();
        runtime.filled(bytes.len(), Some(&bytes)).unwrap()
    });
    let inputs: Vec<_> = inputs.collect();
    let matrices: Vec<_> = inputs.iter().map(|buffer| Region { memory: buffer.memory(), offset: 0 }).collect();
    let compiler = &device.dispatcher().compiler;
    let modules = parallel::map(choices, |choice| compiler.module(&choice.spec).unwrap());
    let run = |(choice, module)| {
        let (executable, bytes) = (compiler::bind(module, choice, product, chip).unwrap(), product.outputs[0].bytes());
        let (mut d, mut found) = (runtime.filled(bytes, None).unwrap(), vec![0; bytes]);
        let operands = Operands::new(&matrices, &[]);
        executable.run(&operands, &[Region { memory: d.memory_mut(), offset: 0 }]).unwrap();
        runtime.read(d.memory(), 0, &mut found).unwrap();
        found
    };
    choices.iter().zip(modules).map(run).collect()
}

fn problem(rng: &mut fastrand::Rng, round: usize, most: f64) -> Problem {
    use {DType::*, Precision::*};
    let types = [Bf16, F32, F16, F64, E4m3, C32, I8, C64, Bf16].map(|dtype| (dtype, Full));
    let types = [&types[..], &[(F32, Tf32), (F32, Tf32x3)]].concat();
    let (dtype, precision) = types[round % types.len()];
    let (is_aligned, is_deep) = (rng.bool(), rng.bool());
    let mut size =
        |most: f64| (most.powf(0.3 + 0.7 * rng.f64()) as usize).next_multiple_of(if is_aligned { 16 } else { 1 });
    let [m, n, k] = if is_deep { [most / 8.0, most / 8.0, most * 16.0] } else { [most; 3] }.map(&mut size);
    let is_sparse = dtype == Bf16 && rng.u8(..4) == 0;
    let mut layout =
        |rows, columns| if rng.bool() { Layout::from([rows, columns]) } else { Layout::from([columns, rows]).t() };
    let k = if is_sparse { k.next_multiple_of(64) } else { k };
    let a = if is_sparse { [m, k].into() } else { layout(m, k) };
    let plain = Problem::new(dtype, a, layout(k, n)).precision(precision).sparse([is_sparse, false]);
    match rng.u8(..6) {
        _ if is_sparse || dtype.is_complex() || dtype.is_integer() => plain,
        0 => plain.epilogue(|acc| acc.softmax()),
        1 => plain.epilogue(|acc| acc.sum(Each::Column)),
        2 => plain.epilogue(|acc| (acc + Expr::placeholder(F32, [n])).gelu()),
        _ if dtype.bytes() < 4 => plain.output(F32, [m, n]),
        _ => plain,
    }
}

/// Returns how many kernels were compared with a member.
fn compare(device: &Device, target: Option<Target>, rounds: usize, most: f64, most_others: usize) -> usize {
    let (mut rng, chip) = (
        fastrand::Rng::with_seed(testkit::setting("ANYGEMM_SEED").unwrap_or(7)),
        device.runtime().chip(target).unwrap(),
    );
    let compared = (0..rounds).map(|round| {
        let Ok(product) = problem(&mut rng, round, most).validate_for(Machine::of(device, target)) else { return 0 };
        let Ok(fixed) = planner::kept_by_family(&product, &chip) else { return 0 };
        let kind = Kind::of(&product, &chip);
        let general = Kind::at_any_size(&product, &chip)
            .into_iter()
            .rfind(|other| other.serves(&kind) && other.general() == kind.general());
        let families = [Some(kind), general].map(|kind| kind.map(|kind| Family::new(&kind, &chip, fixed)));
        let (_, member) = families[0].as_ref().unwrap().choose(&product, &chip).expect("a family serves every size");
        let order = Order::of(member.geometry(&product));
        let mut others: Vec<_> =
            families.iter().flatten().flat_map(|family| family.all_in(&product, &chip, order)).collect();
        others.retain(|other| other.spec != member.spec);
        rng.shuffle(&mut others);
        others.truncate(most_others);
        others.extend(planner::specialise(&product, &chip, &member));
        let choices: Vec<_> = [member].into_iter().chain(others).collect();
        // With the second scale every product underflows, and leaves only its sign.
        let tiny = if product.sum_type() == DType::F64 { 1e-200 } else { 1e-30 };
        for scale in [1.0, tiny] {
            let results = results(device, &product, &chip, &choices, scale);
            assert!(scale != 1.0 || results[0].iter().any(|&byte| byte != 0), "{product} has no result");
            for (choice, result) in choices.iter().zip(&results) {
                let (member, other) = (choices[0].plan(), choice.plan());
                assert!(
                    *result == results[0],
                    "{product} in round {round}, scale {scale}, on {}:\n{member}\n{other}",
                    chip.target
                );
            }
        }
        choices.len() - 1
    });
    compared.sum()
}

#[test]
fn on_cuda_every_kernel_that_may_replace_a_member_gives_its_bits() {
    let Some(device) = needs::cuda().map(|_| Device::open(DeviceId::Cuda(0)).unwrap()) else { return };
    let rounds = 11 * testkit::setting("ANYGEMM_ROUNDS").unwrap_or(1) as usize;
    for (target, rounds) in [(None, 4 * rounds), (Some(Target::Sm80), rounds), (Some(Target::Sm70), rounds)] {
        if device.runtime().chip(target).is_ok() {
            assert!(compare(&device, target, rounds, 2048.0, 8) > rounds);
        }
    }
}

#[test]
fn on_opencl_every_kernel_that_may_replace_a_member_gives_its_bits() {
    let Some(device) = needs::emulator().map(|_| Device::open(DeviceId::OpenCl(0)).unwrap()) else { return };
    let rounds = needs::quick_or_slow(2, 22);
    for target in [None, Some(Target::Bmg)].into_iter().take(needs::quick_or_slow(1, 2)) {
        assert!(compare(&device, target, rounds, 128.0, 2) >= rounds / 2);
    }
}
