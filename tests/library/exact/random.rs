//! Seeded random epilogues of whole numbers, against big integers. A result must be the true one. A fault is allowed
//! exactly where a value passes 64 bits or the output's range.

use anygemm::{DType, Each, Element, Error, Expr, Gemm, Matrix, Result, Rounding, Target};
use fastrand::Rng;
use num_bigint::BigInt;
use testkit::{is_full, setting};

use crate::sites::{Site, in_parallel};

/// A value for each element of the product, in row-major order. A reduction's is repeated.
type Values = Vec<BigInt>;

/// An expression for the library, and its true values.
#[derive(Clone)]
struct Term<'a> {
    expr: Expr<'a>,
    text: String,
    values: Values,
    /// Whether it varies from row to row, and from column to column.
    varies: [bool; 2],
    follows_acc: bool,
    /// Whether any value on the way to it passes 64 bits.
    overflows: bool,
}

/// A number of a random size up to `bits`, often the largest or the least of that size.
fn whole(rng: &mut Rng, bits: u32) -> i64 {
    let bits = if rng.u32(..4) == 0 { bits } else { rng.u32(1..=bits) };
    let most = i64::MAX >> (64 - bits);
    let any = rng.i64(!most..=most);
    [most, !most, any, any][rng.usize(..4)]
}

struct Generator {
    rng: Rng,
    sizes: [usize; 2],
}

impl Generator {
    fn leaf<'a>(&self, expr: Expr<'a>, text: &str, varies: [bool; 2], value: impl Fn(usize, usize) -> i64) -> Term<'a> {
        let ([m, n], at) = (self.sizes, |index: usize, axis: usize| if varies[axis] { index } else { 0 });
        let values = (0..m * n).map(|index| value(at(index / n, 0), at(index % n, 1)).into()).collect();
        Term { expr, text: text.into(), values, varies, follows_acc: text == "acc", overflows: false }
    }

    fn apply<'a>(name: &str, expr: Expr<'a>, of: &[&Term<'a>], value: impl Fn(&[&BigInt]) -> BigInt) -> Term<'a> {
        let element = |index: usize| value(&of.iter().map(|term| &term.values[index]).collect::<Vec<_>>());
        let values: Values = (0..of[0].values.len()).map(element).collect();
        Term {
            expr,
            text: format!("{name}({})", of.iter().map(|term| &*term.text).collect::<Vec<_>>().join(", ")),
            varies: [0, 1].map(|axis| of.iter().any(|term| term.varies[axis])),
            follows_acc: of.iter().any(|term| term.follows_acc),
            overflows: of.iter().any(|term| term.overflows) || values.iter().any(|x| i64::try_from(x).is_err()),
            values,
        }
    }

    fn reduce<'a>(&mut self, x: &Term<'a>) -> Term<'a> {
        let (each, kept) =
            [(Each::Row, [true, false]), (Each::Column, [false, true]), (Each::Call, [false; 2])][self.rng.usize(..3)];
        let (sums, n) = (self.rng.bool(), self.sizes[1]);
        let place = |index: usize| [index / n, index % n];
        let result = |index: usize| {
            let counts = |&other: &usize| {
                (0..2).all(|axis| {
                    place(other)[axis] == place(index)[axis] * usize::from(x.varies[axis])
                        || (x.varies[axis] && !kept[axis])
                })
            };
            let terms = (0..x.values.len()).filter(counts).map(|other| &x.values[other]);
            if sums { terms.sum() } else { terms.max().unwrap().clone() }
        };
        let values: Values = (0..x.values.len()).map(result).collect();
        Term {
            expr: if sums { x.expr.sum(each) } else { x.expr.largest(each) },
            text: format!("{}[{each:?}]({})", if sums { "sum" } else { "largest" }, x.text),
            varies: [0, 1].map(|axis| x.varies[axis] && kept[axis]),
            overflows: x.overflows || values.iter().any(|x| i64::try_from(x).is_err()),
            values,
            ..*x
        }
    }

    /// An operation on the last of `terms`, and on any others.
    fn step<'a>(&mut self, terms: &[Term<'a>]) -> Term<'a> {
        let x = &terms[terms.len() - 1];
        let [y, z] = [0; 2].map(|_| &terms[self.rng.usize(..terms.len())]);
        let (a, b, c, zero) = (&x.expr, &y.expr, &z.expr, BigInt::ZERO);
        match self.rng.u32(..14) {
            0 | 1 => Self::apply("plus", a + b, &[x, y], |v| v[0] + v[1]),
            2 => Self::apply("minus", b - a, &[y, x], |v| v[0] - v[1]),
            3 | 4 => Self::apply("times", a * b, &[x, y], |v| v[0] * v[1]),
            5 => {
                let product = Self::apply("times", a * b, &[x, y], |v| v[0] * v[1]);
                Self::apply("fused_plus", a.mul_add(b, c), &[&product, z], |v| v[0] + v[1])
            }
            6 => Self::apply("negated", -a, &[x], |v| -v[0]),
            7 => Self::apply("abs", a.abs(), &[x], |v| v[0].magnitude().clone().into()),
            8 => Self::apply("relu", a.relu(), &[x], |v| v[0].max(&zero).clone()),
            9 => Self::apply("clamp", a.clamp(b, c), &[x, y, z], |v| v[0].max(v[1]).min(v[2]).clone()),
            10 => Self::apply("if_below", a.lt(b).select(a, c), &[x, y, z], |v| {
                if v[0] < v[1] { v[0] } else { v[2] }.clone()
            }),
            11 => {
                let (dtype, [least, most]) = RANGES[self.rng.usize(..RANGES.len())];
                let clamped = |v: &[&BigInt]| v[0].clone().clamp(least.into(), most.into());
                Self::apply(&dtype.to_string(), a.cast(dtype, Rounding::Down), &[x], clamped)
            }
            _ if x.follows_acc => self.reduce(x),
            _ => x.clone(),
        }
    }
}

const RANGES: [(DType, [i64; 2]); 4] = [
    (DType::I64, [i64::MIN, i64::MAX]),
    (DType::I32, [i32::MIN as i64, i32::MAX as i64]),
    (DType::U32, [0, u32::MAX as i64]),
    (DType::I8, [-128, 127]),
];

fn upload<T: Element + TryFrom<i64>>(site: &Site, values: &[i64], shape: [usize; 2]) -> Matrix<T> {
    site.device.upload(&values.iter().map(|&x| T::try_from(x).ok().unwrap()).collect::<Vec<_>>(), shape).unwrap()
}

fn download<T: Element + Into<i64>>(gemm: &Gemm<'_>) -> Result<Vec<i64>> {
    Ok(gemm.compute::<T>()?.to_vec()?.into_iter().map(T::into).collect())
}

/// Runs one epilogue, and says whether it had a result.
fn trial(site: &Site, plan: &str, seed: u64) -> bool {
    let mut rng = Rng::with_seed(seed);
    let [m, n, k] = [rng.usize(2..20), rng.usize(2..20), rng.usize(33..70)];
    let mut draw = |count: usize, bits| (0..count).map(|_| whole(&mut rng, bits)).collect::<Vec<_>>();
    let (a, b) = (draw(m * k, 9).iter().map(|x| x & 255).collect::<Vec<_>>(), draw(k * n, 8));
    let (bias, wide) = (draw(n, [8, 20, 32][seed as usize % 3]), draw(m * n, [16, 40, 40, 64][seed as usize % 4]));
    let counts: Vec<_> = draw(m, 33).iter().map(|x| x & i64::from(u32::MAX)).collect();
    let numbers = [draw(1, 8)[0], draw(1, 64)[0]];
    let (left, right) = (upload::<u8>(site, &a, [m, k]), upload::<i8>(site, &b, [k, n]));
    let held =
        (upload::<i32>(site, &bias, [1, n]), upload::<u32>(site, &counts, [m, 1]), upload::<i64>(site, &wide, [m, n]));

    let (mut generator, mut last) = (Generator { rng, sizes: [m, n] }, None);
    let gemm = site.aim(Gemm::new(&left, &right), plan).epilogue(|acc| {
        let mut terms = vec![
            generator.leaf(numbers[0].into(), &numbers[0].to_string(), [false; 2], |_, _| numbers[0]),
            generator.leaf(numbers[1].into(), &numbers[1].to_string(), [false; 2], |_, _| numbers[1]),
            generator.leaf((&held.0).into(), "bias", [false, true], |_, column| bias[column]),
            generator.leaf((&held.1).into(), "counts", [true, false], |row, _| counts[row]),
            generator.leaf((&held.2).into(), "wide", [true; 2], |row, column| wide[row * n + column]),
            generator
                .leaf(acc, "acc", [true; 2], |row, column| (0..k).map(|at| a[row * k + at] * b[at * n + column]).sum()),
        ];
        for _ in 0..generator.rng.u32(1..6) {
            terms.push(generator.step(&terms));
        }
        last.insert(terms.swap_remove(terms.len() - 1)).expr.clone()
    });
    let (Term { text, values, varies, overflows, .. }, (dtype, range)) =
        (last.unwrap(), RANGES[generator.rng.usize(..7) % 4]);
    let found = match dtype {
        DType::I64 => download::<i64>(&gemm),
        DType::I32 => download::<i32>(&gemm),
        DType::U32 => download::<u32>(&gemm),
        _ => download::<i8>(&gemm),
    };

    let stored = (0..m * n).filter(|index| (varies[0] || index / n == 0) && (varies[1] || index % n == 0));
    let [least, most] = range.map(BigInt::from);
    let clamps = |x: BigInt| if dtype == DType::I8 { x.clamp(least.clone(), most.clone()) } else { x };
    let expected: Values = stored.map(|index| clamps(values[index].clone())).collect();
    let may_fail = overflows || expected.iter().any(|x| *x < least || *x > most);
    let context = format!("seed {seed} on {site} with [{plan}]: {text} as {dtype}");
    match found {
        Ok(found) => assert_eq!(found.into_iter().map(BigInt::from).collect::<Values>(), expected, "{context}"),
        Err(Error::Fault(_)) if may_fail => return false,
        Err(error) => panic!("{context}: {error}"),
    }
    true
}

/// Each plan takes `count` seeds. Results and faults must both occur.
fn assert_exact(site: Option<Site>, plans: &[&str], count: u64) {
    let Some(site) = site else { return };
    let count = count * setting("ANYGEMM_ROUNDS").unwrap_or(if is_full() { 4 } else { 1 });
    let (jobs, results) = (Vec::from_iter((0..).step_by(count as usize).zip(plans)), std::sync::Mutex::new(Vec::new()));
    in_parallel(&jobs, |&(first, plan)| {
        let site = site.apart();
        let outcomes: Vec<_> = (first..first + count).map(|seed| trial(&site, plan, seed)).collect();
        results.lock().unwrap().extend(outcomes);
    });
    let results = results.into_inner().unwrap();
    assert!(results.contains(&true) && results.contains(&false), "{results:?}");
}

#[test]
fn whole_epilogues_agree_with_big_integers_on_the_cpu() {
    assert_exact(Some(Site::cpu()), &["", ""], 500);
}

#[test]
fn whole_epilogues_agree_with_big_integers_on_opencl() {
    assert_exact(Site::opencl(), &["tile=16x16x16,split=1", "tile=16x16x16,split=2,fixup=pass,swap=1"], 3);
}

#[test]
fn whole_epilogues_agree_with_big_integers_on_cuda() {
    let plans = ["", "", "swap=1", "tile=64x64x32,split=2,fixup=last", "tile=64x64x32,split=2,fixup=pass", "mma=dp4a"];
    assert_exact(Site::cuda(), &plans, 30);
    assert_exact(Site::cuda().map(|site| Site { target: Some(Target::Sm75), ..site }), &["", "swap=1"], 20);
}
