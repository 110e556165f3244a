//! Every type as an output, as the target of a cast, and as a matrix that an epilogue reads.

use anygemm::DType::{self, *};
use anygemm::{Expr, Rounding};
use testkit::numbers::{cast, range, step, stored};
use testkit::{Case, Host, Number};

use super::ways::check_with_subnormals;

const NARROW: [DType; 9] = [Bf16, F16, F32, E4m3, E5m2, I8, U8, I32, U32];
const ROUNDINGS: [Rounding; 4] = [Rounding::NearestEven, Rounding::TowardZero, Rounding::Down, Rounding::Up];
const COLUMNS: usize = 16;

/// Values of `source` on, beside and between those of each narrower type, from its least step to past its range.
fn awkward(source: DType, has_subnormals: bool) -> Vec<f64> {
    let mut values = vec![f64::NAN, f64::INFINITY, 1e300, 1e-300];
    for dtype in NARROW {
        let least = step(dtype, 0.0);
        for x in [0.0, least, 2.0 * least, 7.0 * least, 1.0, 3.0, 128.0, range(dtype)[1]] {
            let tie = x + step(dtype, x) / 2.0;
            let nudge = if source == F64 { tie * f64::EPSILON } else { step(F32, tie) };
            values.extend([x, tie - nudge, tie, tie + nudge, x + step(dtype, x)]);
        }
    }
    values.retain(|&x| has_subnormals || !(x > 0.0 && x < f32::MIN_POSITIVE.into()));
    values.iter().flat_map(|&x| [x, -x]).map(|x| stored(source, x)).collect()
}

/// A product that is 0, to which an epilogue adds the values under test.
fn zero(dtype: DType, rows: usize) -> Case {
    Case::filled([dtype; 2], [rows, COLUMNS, 16], [0.0.into(); 2])
}

#[test]
fn every_output_is_rounded_once_to_nearest_even_and_bytes_and_casts_saturate() {
    check_with_subnormals(roundings);
}

fn roundings(has_subnormals: bool) -> Vec<Case> {
    let mut cases = Vec::new();
    for (operands, source) in [(F16, C32), (F64, C64)] {
        let values = awkward(source.part(), has_subnormals);
        let rows = values.len().div_ceil(COLUMNS);
        let value = |at: usize| values[at % values.len()];
        let x = Host::new(source, [rows, COLUMNS], |[.., row, column]| {
            Number::new(value(row * COLUMNS + column), value(row * COLUMNS + column + 7))
        });
        for outputs in DType::ALL.chunks(4) {
            let case = zero(operands, rows).epilogue(std::slice::from_ref(&x), move |acc, x| {
                let output = |&dtype: &DType| {
                    let value = &acc + if dtype.is_complex() { x[0].clone() } else { x[0].re() };
                    // Without the cast, a value out of range would be a fault.
                    if dtype.is_integer() && dtype.part().size() > 1 {
                        value.cast(dtype, Rounding::NearestEven)
                    } else {
                        value
                    }
                };
                outputs.iter().map(output).collect()
            });
            cases.push(outputs.iter().fold(case, |case, &dtype| case.gives_each(dtype, |_, at| x.get(at))));
        }
    }
    cases
}

/// Each column has a cast of its own, so that one kernel serves them all.
fn cast_of(column: usize) -> (DType, bool) {
    const SATURATING: [DType; 5] = [Bf16, F16, F32, F64, E5m2];
    let plain = NARROW.into_iter().chain([F64]).map(|dtype| (dtype, false));
    plain.chain(SATURATING.map(|dtype| (dtype, true))).cycle().nth(column).unwrap()
}

#[test]
fn casts_to_every_type_round_in_every_direction() {
    let case = |source, has_subnormals| {
        let values = awkward(source, has_subnormals);
        let inputs =
            [Host::new(source, [values.len(), 1], |at| values[at[2]]), Host::new(U8, [COLUMNS], |at| at[3] as f64)];
        let case = zero(source, values.len()).epilogue(&inputs, |acc, x| {
            let (value, columns) = (acc + &x[0], (0..COLUMNS).map(|column| x[1].eq(column as i32)).collect::<Vec<_>>());
            let all = |rounding| {
                columns.iter().enumerate().fold(Expr::from(0), |others, (column, here)| match cast_of(column) {
                    (dtype, true) => here.select(value.saturating_cast(dtype, rounding), others),
                    (dtype, false) => here.select(value.cast(dtype, rounding), others),
                })
            };
            ROUNDINGS.map(all).into()
        });
        ROUNDINGS.into_iter().fold(case, |case, rounding| {
            case.gives_each(source, |_, [.., row, column]| {
                // An f32 saturates at its own largest value, also on the way to f64.
                let (dtype, saturates) = cast_of(column);
                cast(if dtype == F64 { source } else { dtype }, values[row], rounding, saturates).into()
            })
        })
    };
    check_with_subnormals(|has_subnormals| [F32, F64].map(|source| case(source, has_subnormals)).into());
}

#[test]
fn an_epilogue_reads_matrices_of_every_type() {
    let case = |types: &[DType], has_subnormals| {
        let values = awkward(F64, has_subnormals);
        let value = |at: usize| values[at * 7 % values.len()];
        let element = |[.., row, column]: [usize; 4]| Number::new(value(row * COLUMNS + column), value(row + column));
        let inputs: Vec<_> = types.iter().map(|&dtype| Host::new(dtype, [37, COLUMNS], element)).collect();
        let case = zero(F16, 37).epilogue(&inputs, |acc, x| x.iter().map(|x| &acc + x).collect());
        inputs.iter().fold(case, |case, x| {
            let output =
                [[F32, F64], [C32, C64]][usize::from(x.dtype.is_complex())][usize::from(x.dtype.part().size() >= 4)];
            case.gives_each(output, |_, at| x.get(at))
        })
    };
    check_with_subnormals(|has_subnormals| DType::ALL.chunks(4).map(|types| case(types, has_subnormals)).collect());
}
