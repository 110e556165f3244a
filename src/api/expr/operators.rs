//! `+ - * /` on expressions, owned or borrowed, with a number on either side.

use std::ops::{Add, Div, Mul, Neg, Sub};

use super::Expr;

macro_rules! operators {
    ($($trait:ident $method:ident $function:ident,)*) => {$(
        operators!(@for Expr<'a>, $trait $method $function);
        operators!(@for &Expr<'a>, $trait $method $function);
    )*};
    (@for $expr:ty, $trait:ident $method:ident $function:ident) => {
        impl<'a, T: Into<Expr<'a>>> $trait<T> for $expr {
            type Output = Expr<'a>;

            fn $method(self, other: T) -> Expr<'a> {
                self.$function(other)
            }
        }

        // Only f32 may be on the left: with f64 too, `(2.0 * x).relu()` would need its literal's type spelled out.
        impl<'a> $trait<$expr> for f32 {
            type Output = Expr<'a>;

            fn $method(self, other: $expr) -> Expr<'a> {
                Expr::from(self).$function(other)
            }
        }
    };
}

operators! {
    Add add plus,
    Sub sub minus,
    Mul mul times,
    Div div over,
}

impl<'a> Neg for &Expr<'a> {
    type Output = Expr<'a>;

    fn neg(self) -> Expr<'a> {
        self.negated()
    }
}

impl Neg for Expr<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.negated()
    }
}
