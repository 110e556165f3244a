//! Each function over the whole range of f32, and each cast bit for bit. A row of the output shows one of them, so
//! that one kernel serves them all.

use anygemm::{Expr, Gemm, bf16, f16};
use testkit::Host;
use testkit::numbers::cast;

use super::generator::{FLOATS, ROUNDINGS};
use super::reference::functions::FUNCTIONS;
use super::reference::span::{Span, TINY};
use crate::sites::Site;

/// Each of the `count` expressions that `build` makes of the vectors `operands`, as a row.
fn rows(
    site: &Site,
    operands: &[Vec<f32>],
    count: usize,
    build: impl for<'a> Fn(usize, &[Expr<'a>]) -> Expr<'a>,
) -> Vec<Vec<f32>> {
    let (device, n) = (&site.device, operands[0].len());
    let numbers = Host::singles([count, 1], |[.., row, _]| row as f32).upload::<f32>(device);
    let ones = Host::filled([1, n], 1.0).upload::<f32>(device);
    let vectors: Vec<_> = operands.iter().map(|values| device.upload(values, [n]).unwrap()).collect();
    let operands: Vec<_> = vectors.iter().map(|vector| vector.per_column()).collect();
    let gemm = Gemm::new(&numbers, &ones).epilogue(|row| {
        (1..count)
            .fold(build(0, &operands), |others, index| row.eq(index as f32).select(build(index, &operands), others))
    });
    let all = site.quick(gemm).compute::<f32>().unwrap().to_vec().unwrap();
    all.chunks(n).map(Vec::from).collect()
}

fn both_signs(values: impl IntoIterator<Item = f32>) -> Vec<f32> {
    values.into_iter().flat_map(|value| [value, -value]).collect()
}

/// Every triple of special values; then a sweep through every binade and a fine one from −20 to 20, in four orders.
fn operands() -> Vec<Vec<f32>> {
    let special = both_signs([0.0, 1e-45, f32::MIN_POSITIVE, 1.0, 3.0, f32::MAX, f32::INFINITY, f32::NAN]);
    let binades = (1..f32::INFINITY.to_bits()).step_by(1_000_003).map(f32::from_bits);
    let fine = (0..4000).map(|step| step as f32 / 199.0);
    let edges =
        [0.25f32, 0.5, 1.0, 2.0, 87.336_54, 88.722_84].into_iter().flat_map(|x| [x.next_down(), x, x.next_up()]);
    let near_one = (1..=24).flat_map(|bits| [1.0, -1.0].map(|sign| 1.0 + sign * 0.5f32.powi(bits)));
    let sweep = both_signs(binades.chain(fine).chain(edges).chain(near_one));
    let operand = |(place, stride): (u32, usize)| {
        let triples = (0..special.len().pow(3)).map(|index| special[index / special.len().pow(place) % special.len()]);
        triples.chain((0..sweep.len()).map(|index| sweep[index * stride % sweep.len()])).collect()
    };
    [(0, 1), (1, 7919), (2, 104_729), (0, 1009)].into_iter().map(operand).collect()
}

#[test]
fn each_function_has_its_stated_accuracy_and_special_values() {
    let operands = operands();
    for site in Site::all() {
        let build = |index: usize| &FUNCTIONS[index];
        let found = rows(&site, &operands, FUNCTIONS.len(), |i, x| (build(i).build)(&x[..build(i).operands]));
        let (mut faults, keeps) = (Vec::new(), site.keeps_subnormals());
        for (function, found) in FUNCTIONS.iter().zip(found) {
            let mut wrong = found.iter().enumerate().filter_map(|(index, &found)| {
                let x: Vec<_> = operands[..function.operands].iter().map(|operand| operand[index]).collect();
                let allowed = match (function.name, &x[..]) {
                    ("div", &[x, y]) if y == 0.0 => Span::at((x / y).into()),
                    _ => (function.bound)(&x.iter().map(|&x| Span::at(x.into())).collect::<Vec<_>>()),
                };
                assert!(allowed != Span::ANY, "{}{x:?} has no bound", function.name);
                let is_flushed =
                    x.iter().any(|x| x.is_subnormal()) || (found == 0.0 && allowed.low < TINY && -TINY < allowed.high);
                (!allowed.holds(found.into()) && (keeps || !is_flushed))
                    .then(|| format!("{}{x:?} is {found:?}, not {allowed}", function.name))
            });
            if let Some(first) = wrong.next() {
                faults.push(format!("{first}; the last of the others: {:?}", wrong.next_back()));
            }
        }
        assert!(faults.is_empty(), "on {site}:\n{}", faults.join("\n"));
    }
}

/// The first and last values of every binade of both narrow types, the ties between them, and the neighbours of all.
fn hard_to_round() -> Vec<f32> {
    let at_edge = |fraction: u16| move |bits: &u16| bits.wrapping_add(2) & fraction < 5;
    let brain =
        (0..0x7f80).filter(at_edge(0x7f)).map(|bits| [bits, bits + 1].map(|bits| bf16::from_bits(bits).to_f32()));
    let half =
        (0..0x7c00).filter(at_edge(0x3ff)).map(|bits| [bits, bits + 1].map(|bits| f16::from_bits(bits).to_f32()));
    let ties = brain.chain(half).flat_map(|[low, high]| [low, low.midpoint(high)]);
    let overflows = [65_520.0, 65_536.0, f32::from_bits(0x7f7f_8000), f32::MAX, f32::NAN];
    // The last is a NaN whose upper half alone would be an infinity.
    let odd_nans = [0x7fff_ffff, 0x7f80_0001].map(f32::from_bits);
    both_signs(ties.chain(overflows).flat_map(|x| [x.next_down(), x, x.next_up()]).chain(odd_nans))
}

#[test]
fn each_cast_rounds_and_saturates_exactly() {
    let modes = ROUNDINGS.into_iter().flat_map(|rounding| [(rounding, false), (rounding, true)]);
    let casts: Vec<_> = modes.flat_map(|mode| FLOATS.iter().map(move |&dtype| (dtype, mode))).collect();
    let operands = [hard_to_round()];
    for site in Site::all() {
        let found = rows(&site, &operands, casts.len(), |index, x| match casts[index] {
            (dtype, (rounding, false)) => x[0].cast(dtype, rounding),
            (dtype, (rounding, true)) => x[0].saturating_cast(dtype, rounding),
        });
        let keeps = site.keeps_subnormals();
        for (&(dtype, (rounding, saturates)), found) in casts.iter().zip(found) {
            for (&x, found) in operands[0].iter().zip(found).filter(|(x, _)| keeps || !x.is_subnormal()) {
                let expected = cast(dtype, x.into(), rounding, saturates) as f32;
                assert!(
                    found.to_bits() == expected.to_bits() || found.is_nan() && expected.is_nan(),
                    "on {site}, {x:?} as {dtype}, {rounding:?}, saturating {saturates}, is {found:?}, not {expected:?}"
                );
            }
        }
    }
}
