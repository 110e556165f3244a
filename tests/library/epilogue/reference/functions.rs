//! The element-wise functions: each as the library spells it, beside its definition and the error that it may have.

use std::f64::consts::{FRAC_2_PI, PI};

use anygemm::Expr;

use super::span::{Span, TINY, ULP};

pub struct Function {
    pub name: &'static str,
    pub operands: usize,
    pub build: for<'a> fn(&[Expr<'a>]) -> Expr<'a>,
    pub bound: fn(&[Span]) -> Span,
}

macro_rules! table {
    ($($name:ident($($operand:ident),+): $build:expr => $bound:expr;)*) => {
        pub const FUNCTIONS: &[Function] = &[$(Function {
            name: stringify!($name),
            operands: [$(stringify!($operand)),+].len(),
            build: |operands| {
                let [$($operand),+] = operands else { unreachable!() };
                Expr::from($build)
            },
            bound: |operands| {
                let &[$($operand),+] = operands else { unreachable!() };
                $bound
            },
        }),*];
    };
}

table! {
    add(x, y): x + y => x.plus(y);
    sub(x, y): x - y => x.plus(y.negated());
    mul(x, y): x * y => x.times(y);
    div(x, y): x / y => quotient(x, y);
    neg(x): -x => x.negated();
    mul_add(x, y, z): x.mul_add(y, z) => Span::corners([x, y, z], |[x, y, z]| fused(x, y, z));
    min(x, y): x.min(y) => x.min(y);
    max(x, y): x.max(y) => x.max(y);
    clamp(x, low, high): x.clamp(low, high) => x.max(low).min(high);
    abs(x): x.abs() => x.abs();
    sqrt(x): x.sqrt() => x.map(f64::sqrt).within(3.0 * ULP, 0.0);
    exp(x): x.exp() => x.map(f64::exp).within((4.0 + x.magnitude().min(128.0)) * ULP, TINY);
    log(x): x.log() => x.map(f64::ln).within(4.0 * ULP, 0.0);
    tanh(x): x.tanh() => x.map(f64::tanh).within(24.0 * ULP, TINY);
    sigmoid(x): x.sigmoid() => sigmoid(x, 1.0);
    relu(x): x.relu() => x.max(Span::at(0.0));
    gelu(x): x.gelu() => gated(x, x.map(normal).within((16.0 + depth(x, 16.0).powi(2)) * ULP, TINY));
    gelu_tanh(x): x.gelu_tanh() => gated(x, sigmoid(x.map(cubic), 3.0));
    silu(x): x.silu() => gated(x, sigmoid(x, 1.0));
    lt(x, y): x.lt(y) => x.below(y);
    le(x, y): x.le(y) => at_most(x, y);
    gt(x, y): x.gt(y) => y.below(x);
    ge(x, y): x.ge(y) => at_most(y, x);
    eq(x, y): x.eq(y) => x.equal(y);
    ne(x, y): x.ne(y) => x.equal(y).not();
    between(x, low, high): x.ge(low) & x.lt(high) => at_most(low, x).min(x.below(high));
    outside(x, low, high): x.lt(low) | !x.le(high) => x.below(low).max(at_most(x, high).not());
    if_above(x, y, then, otherwise): x.gt(y).select(then, otherwise) => y.below(x).select(then, otherwise);
}

pub fn function(name: &str) -> &'static Function {
    FUNCTIONS.iter().find(|function| function.name == name).unwrap_or_else(|| panic!("no function is called {name}"))
}

fn at_most(x: Span, y: Span) -> Span {
    x.below(y).max(x.equal(y))
}

/// Rounding to f64 first would round twice, so operands that f32 holds take its own operation.
fn fused(x: f64, y: f64, z: f64) -> f64 {
    if [x, y, z].iter().all(|&value| f64::from(value as f32) == value) {
        (x as f32).mul_add(y as f32, z as f32).into()
    } else {
        f64::from(x.mul_add(y, z) as f32)
    }
}

/// A span does not know the sign of a zero.
fn quotient(x: Span, y: Span) -> Span {
    if y.holds(0.0) { Span::ANY } else { Span::corners([x, y], |[x, y]| x / y).within(3.0 * ULP, TINY) }
}

/// How far below 0 a span reaches, up to `most`. An exponential magnifies the rounding of its argument by that much.
fn depth(x: Span, most: f64) -> f64 {
    (-x.low).clamp(0.0, most)
}

/// x times a gate that falls at least as eˣ does. Far below 0, and at −∞, nothing but 0 is near the result.
fn gated(x: Span, gate: Span) -> Span {
    if x.high < -200.0 { Span::at(0.0) } else { x.times(gate) }
}

/// The argument has an error of up to `ulps`.
fn sigmoid(x: Span, ulps: f64) -> Span {
    x.map(|x| 1.0 / (1.0 + (-x).exp())).within((8.0 + ulps * depth(x, 128.0)) * ULP, TINY)
}

/// (1 + tanh y) / 2 is the sigmoid of 2y.
fn cubic(x: f64) -> f64 {
    2.0 * FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))
}

/// The normal distribution's Φ: by its series near 0, and by Laplace's continued fraction in the tails.
fn normal(x: f64) -> f64 {
    let density = (-x * x / 2.0).exp() / (2.0 * PI).sqrt();
    if x.abs() < 4.0 {
        let (mut sum, mut term, mut odd) = (0.0, x, 1.0);
        while term.abs() > 1e-17 * x.abs() {
            odd += 2.0;
            (sum, term) = (sum + term, term * x * x / odd);
        }
        return 0.5 + density * sum;
    }
    let tail = density / (1..40).rev().fold(x.abs(), |rest, k| x.abs() + f64::from(k) / rest);
    if x < 0.0 { tail } else { 1.0 - tail }
}

#[test]
fn the_references_normal_distribution_has_the_tabulated_values() {
    let known = [(1.0, 0.841_344_746_068_543), (-3.0, 1.349_898_031_630_09e-3), (-5.0, 2.866_515_718_791_94e-7)];
    for (x, value) in known {
        approx::assert_relative_eq!(normal(x), value, epsilon = 0.0, max_relative = 1e-11);
    }
}
