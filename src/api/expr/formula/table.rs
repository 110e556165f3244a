//! The operators and functions of formulas. The element-wise ones are the `pub` entries of the kernels' own table.

use kernels::problem::epilogue::{Rounding, function_table};

use crate::api::expr::Each::{Call, Column, Matrix, Row};
use crate::api::expr::Expr;
use crate::api::expr::Pairs::{Interleaved, SideBySide};

use std::sync::LazyLock;

/// One name may have several entries, with different numbers of operands.
pub struct Entry {
    pub name: &'static str,
    pub operands: &'static [&'static str],
    pub build: for<'a> fn(&[Expr<'a>]) -> Expr<'a>,
}

/// These take words, a type and a rounding, after their operand. Each says whether it saturates.
pub const CASTS: [(&str, bool); 2] = [("cast", false), ("saturating_cast", true)];
pub const ROUNDINGS: [(&str, Rounding); 4] = [
    ("nearest_even", Rounding::NearestEven),
    ("toward_zero", Rounding::TowardZero),
    ("down", Rounding::Down),
    ("up", Rounding::Up),
];

macro_rules! entry {
    ($name:expr, |$($operand:ident),+| $body:expr) => {
        Entry {
            name: $name,
            operands: &[$(stringify!($operand)),+],
            build: |operands| match operands {
                [$($operand),+] => $body,
                _ => unreachable!("the parser counts the operands"),
            },
        }
    };
}

macro_rules! elementwise {
    ($($(#[$doc:meta])* $variant:ident: $vis:vis fn $name:ident($x:ident $(, $operand:ident)*) $body:block)*) => {
        [$((stringify!($vis), entry!(stringify!($name), |$x $(, $operand)*| $x.$name($($operand),*))),)*]
    };
}

pub static ENTRIES: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let public = function_table!(elementwise).into_iter().filter(|(visibility, _)| !visibility.is_empty());
    let others = [
        entry!("+", |x, y| x + y),
        entry!("-", |x, y| x - y),
        entry!("*", |x, y| x * y),
        entry!("/", |x, y| x / y),
        entry!("-", |x| -x),
        entry!("<", |x, y| x.lt(y).into()),
        entry!("<=", |x, y| x.le(y).into()),
        entry!(">", |x, y| x.gt(y).into()),
        entry!(">=", |x, y| x.ge(y).into()),
        entry!("==", |x, y| x.eq(y).into()),
        entry!("!=", |x, y| x.ne(y).into()),
        entry!("where", |condition, then, otherwise| condition.choice(then, otherwise)),
        entry!("conj", |x| x.conj()),
        entry!("re", |x| x.re()),
        entry!("im", |x| x.im()),
        entry!("swiglu", |x| x.swiglu(SideBySide)),
        entry!("geglu", |x| x.geglu(SideBySide)),
        entry!("swiglu_interleaved", |x| x.swiglu(Interleaved)),
        entry!("geglu_interleaved", |x| x.geglu(Interleaved)),
        entry!("left_half", |x| x.halves(SideBySide)[0].clone()),
        entry!("right_half", |x| x.halves(SideBySide)[1].clone()),
        entry!("even_columns", |x| x.halves(Interleaved)[0].clone()),
        entry!("odd_columns", |x| x.halves(Interleaved)[1].clone()),
        entry!("rope", |x, cos, sin| x.rope(cos, sin, SideBySide)),
        entry!("rope_interleaved", |x, cos, sin| x.rope(cos, sin, Interleaved)),
        Entry { name: "row_index", operands: &[], build: |_| Expr::row_index() },
        Entry { name: "column_index", operands: &[], build: |_| Expr::column_index() },
        entry!("argmax", |x| x.argmax()),
        entry!("softmax", |x| x.softmax()),
        entry!("log_softmax", |x| x.log_softmax()),
        entry!("logsumexp", |x| x.logsumexp()),
        entry!("row_sum", |x| x.sum(Row)),
        entry!("row_max", |x| x.largest(Row)),
        entry!("row_abs_max", |x| x.largest_abs(Row)),
        entry!("column_sum", |x| x.sum(Column)),
        entry!("column_max", |x| x.largest(Column)),
        entry!("column_abs_max", |x| x.largest_abs(Column)),
        entry!("matrix_sum", |x| x.sum(Matrix)),
        entry!("matrix_max", |x| x.largest(Matrix)),
        entry!("matrix_abs_max", |x| x.largest_abs(Matrix)),
        entry!("sum", |x| x.sum(Call)),
        entry!("max", |x| x.largest(Call)),
        entry!("abs_max", |x| x.largest_abs(Call)),
    ];
    public.map(|(_, entry)| entry).chain(others).collect()
});
