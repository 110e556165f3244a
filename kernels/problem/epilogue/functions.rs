//! The element-wise functions. One entry of the table gives a function its code on every GPU and on the CPU and, if it
//! is `pub`, its method on `Expr` and its name in formulas.
//!
//! A condition is the number 1 or 0.

use std::f64::consts::{FRAC_2_SQRT_PI, LN_2, LOG2_E, SQRT_2};

use super::real::{Number, Real};

/// Hands the table to the macro `$reader`.
#[macro_export]
macro_rules! function_table {
    ($reader:ident) => {
        $reader! {
            Plus: fn plus(x, y) { x + y }
            Minus: fn minus(x, y) { x - y }
            Times: fn times(x, y) { x * y }
            Over: fn over(x, y) { x / y }
            Negated: fn negated(x) { -x }
            Below: fn below(x, y) { x.if_below(y, 1.0, 0.0) }
            Equal: fn equal(x, y) { x.if_equal(y, 1.0, 0.0) }
            Not: fn negation(x) { x.if_equal(0.0, 1.0, 0.0) }
            Select: fn choice(x, then, otherwise) { x.if_equal(0.0, otherwise, then) }
            /// `other`, at every position of x.
            Spread: fn spread(_x, other) { other }
            /// The nearest finite number. NaN stays.
            Finite: fn finite(x) { x.within(x.0.dtype().range()) }
            /// The divisor of a softmax: max(x, 1), but NaN for an infinite x.
            AtLeastOne: fn at_least_one(x) { x.fma(0.0, x.max(1.0)) }
            /// `mark` where x is the `largest` or NaN, and elsewhere the least number.
            Leader: fn leader(x, largest, mark) { x.if_below(largest, f64::NEG_INFINITY, largest.if_equal(largest, mark, x.if_equal(x, f64::NEG_INFINITY, mark))) }
            /// An i64 is `raised(upper_word(x)) + lower_word(x)`. Sums of its words do not overflow as its own may.
            UpperWord: fn upper_word(x) { x.shift_right(32.0) }
            LowerWord: fn lower_word(x) { x.and(f64::from(u32::MAX)) }
            Raised: fn raised(x) { x * (f64::from(u32::MAX) + 1.0) }
            /// The derivatives of three activations. Each is 0 or 1 beyond the limit that it puts on x.
            GeluSlope: fn gelu_slope(x) {
                let distance = x.abs().min(NO_TAIL);
                let density = (distance * distance * (-0.5 * LOG2_E)).exp2() * (FRAC_2_SQRT_PI / (2.0 * SQRT_2));
                let below_zero = (-distance).fma(density, normal_tail(distance));
                x.if_below(0.0, below_zero, -below_zero + 1.0)
            }
            GeluTanhSlope: fn gelu_tanh_slope(x) {
                let (x, slope) = (x.within([-NO_TAIL, NO_TAIL]), SQRT_2 * FRAC_2_SQRT_PI);
                let share = logistic((x * x).fma(slope * 0.044715, slope) * x * -LOG2_E);
                ((x * x).fma(slope * 3.0 * 0.044715, slope) * x).fma(-share + 1.0, 1.0) * share
            }
            SiluSlope: fn silu_slope(x) {
                let (x, share) = (x.within(x.0.dtype().range()), logistic(x * -LOG2_E));
                x.fma(-share + 1.0, 1.0) * share
            }

            /// x·`factor` + `addend`, rounded once.
            MulAdd: pub fn mul_add(x, factor, addend) { x.fma(factor, addend) }
            /// The smaller of the two, or NaN if either is.
            Min: pub fn min(x, other) { x.min(other) }
            /// The larger of the two, or NaN if either is.
            Max: pub fn max(x, other) { x.max(other) }
            /// x held between `low` and `high`. NaN stays.
            Clamp: pub fn clamp(x, low, high) { x.max(low).min(high) }
            /// |x|.
            Abs: pub fn abs(x) { x.abs() }
            /// The square root.
            Sqrt: pub fn sqrt(x) { x.sqrt() }
            /// eˣ.
            Exp: pub fn exp(x) { x.exp() }
            /// The natural logarithm.
            Log: pub fn log(x) {
                let far = x.log2() * LN_2;
                if x.is_double() { far } else { (x - 1.25).abs().if_below(0.75, log_near_one(x), far) }
            }
            /// The hyperbolic tangent.
            Tanh: pub fn tanh(x) {
                // Near 0 the quotient would cancel, and Taylor's series is short.
                let series = (x * x).polynomial(&TANH[if x.is_double() { 0 } else { 6 }..]) * x;
                x.abs().if_below(0.25, series, logistic(x * (-2.0 * LOG2_E)).fma(2.0, -1.0))
            }
            /// 1 / (1 + e⁻ˣ).
            Sigmoid: pub fn sigmoid(x) { logistic(x * -LOG2_E) }
            /// max(x, 0). NaN stays.
            Relu: pub fn relu(x) { x.max(0.0) }
            /// GELU: x·Φ(x), with the normal distribution's Φ(x) = (1 + erf(x / √2)) / 2.
            Gelu: pub fn gelu(x) {
                // As max(x, 0) − |x|·Φ(−|x|). The limit on |x| keeps an infinity from meeting a Φ of 0.
                let distance = x.abs().min(NO_TAIL);
                (-distance).fma(normal_tail(distance), x.max(0.0))
            }
            /// GELU's usual approximation: x·(1 + tanh(√(2/π)·(x + 0.044715·x³))) / 2.
            GeluTanh: pub fn gelu_tanh(x) {
                let slope = -LOG2_E * SQRT_2 * FRAC_2_SQRT_PI;
                above_minus_infinity(x) * logistic((x * x).fma(slope * 0.044715, slope) * x)
            }
            /// SiLU, or swish: x·sigmoid(x).
            Silu: pub fn silu(x) { above_minus_infinity(x) * logistic(x * -LOG2_E) }
        }
    };
}
pub use function_table;

/// Taylor's series of tanh(x) / x in x², the highest power first.
#[rustfmt::skip]
const TANH: [f64; 11] = [
    9.691537956929451e-5, -2.3912911424355248e-4, 5.90027440945586e-4, -1.4558343870513183e-3, 3.592128036572481e-3,
    -1382.0 / 155925.0, 62.0 / 2835.0, -17.0 / 315.0, 2.0 / 15.0, -1.0 / 3.0, 1.0,
];

/// Φ(−x) is 0 from this x on, in f64 too.
const NO_TAIL: f64 = 64.0;

/// The least finite number for −∞, so that its product with 0 is 0. NaN stays.
#[inline(always)]
fn above_minus_infinity<N: Number>(x: Real<N>) -> Real<N> {
    x.max(x.0.dtype().range()[0])
}

/// ln x in f32 for x from ½ to 2, where a GPU's log₂ has only an absolute error bound. It is Taylor's series of
/// 2·atanh(s) with s = (x − 1) / (x + 1), which is at most ⅓.
#[inline(always)]
fn log_near_one<N: Number>(x: Real<N>) -> Real<N> {
    const SERIES: [f64; 7] = [2.0 / 13.0, 2.0 / 11.0, 2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0];
    let s = (x - 1.0) * (x + 1.0).recip();
    (s * s).polynomial(&SERIES) * s
}

/// 1 / (1 + 2ˣ).
#[inline(always)]
fn logistic<N: Number>(x: Real<N>) -> Real<N> {
    (x.exp2() + 1.0).recip()
}

/// Φ(−x) for x ≥ 0, as t·P(t)·exp(−x²/2) with t = 1 / (1 + 0.3·x). P is a minimax fit whose relative error is 1.5e-7
/// up to x = 14, where Φ leaves f32's range. For f64 it is Chebyshev's fit in 2·t − 1, within 5e-16 up to x = 39.
#[inline(always)]
fn normal_tail<N: Number>(x: Real<N>) -> Real<N> {
    const P: [f64; 8] =
        [0.0356748441, -0.157203359, 0.206353948, -0.0536840131, 0.128561799, 0.0999134473, 0.120753962, 0.119629299];
    #[rustfmt::skip]
    const DOUBLE: [f64; 22] = [
        2.7011460788820028e-9, -6.965963988372357e-9, -1.1596664457658878e-8, 5.623258721448767e-8,
        -1.4739351622103947e-8, -2.2721333415599732e-7, 3.5806691833667873e-7, 5.156171515549579e-7,
        -2.2519606766230002e-6, 2.4579696766903384e-7, 1.0732041638153805e-5, -1.1125912857593316e-5,
        -4.974652226505954e-5, 9.013997712860062e-5, 2.8363694062918726e-4, -5.756425217285429e-4,
        -2.4238965499335787e-3, 1.8171357957638863e-3, 2.776036547379322e-2, 8.654963741845698e-2,
        0.164579484086162, 0.2219706138344328,
    ];
    let t = x.fma(0.3, 1.0).recip();
    let fit = if x.is_double() { t.fma(2.0, -1.0).polynomial(&DOUBLE) } else { t.polynomial(&P) };
    fit * t * (x * x * (-0.5 * LOG2_E)).exp2()
}

macro_rules! define {
    ($($(#[$doc:meta])* $variant:ident: $visibility:vis fn $name:ident($($operand:ident),+) $body:block)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Function {
            $($variant,)*
        }

        impl Function {
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => stringify!($name),)*
                }
            }

            /// Applies the function at each position of `results`, to the same position of its `operands`.
            pub fn map<N: Number>(self, operands: &[&[N]], results: &mut [N]) {
                match (self, operands) {
                    $((Self::$variant, [$($operand),+]) => {
                        $(let $operand = &$operand[..results.len()];)+
                        for (index, result) in results.iter_mut().enumerate() {
                            $(let $operand = Real($operand[index]);)+
                            *result = $body.0;
                        }
                    })*
                    _ => unreachable!("{self:?} does not take {} operands", operands.len()),
                }
            }
        }
    };
}
function_table!(define);

impl Function {
    pub fn apply<N: Number>(self, operands: &[N]) -> N {
        let mut result = [operands[0]];
        self.map(&operands.chunks(1).collect::<Vec<_>>(), &mut result);
        result[0]
    }
}
