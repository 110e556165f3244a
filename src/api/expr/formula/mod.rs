//! Epilogues written as text. `parser` reads the text into a list of distinct nodes, whose calls are entries of
//! `table`; `quote` shows where a mistake is.

mod parser;
mod quote;
mod table;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use kernels::problem::epilogue::{Cast, Op};
use kernels::problem::{Error, Result, require};

use self::parser::Parser;
use super::Expr;

/// An epilogue as text, such as `gelu(acc + bias)`. It is parsed once, and builds an [`Expr`] for any number of calls.
///
/// A formula has `acc`, numbers, names, `+ - * /`, unary minus, parentheses, comparisons, and
/// [functions](Self::functions); `docs/cli.md` lists them all. Parts that are written alike are computed once. An error
/// quotes the text, with a caret under the mistake.
///
/// ```
/// use anygemm::{Device, Formula, Gemm};
///
/// let formula: Formula = "2 * relu(acc + bias)".parse()?;
/// assert_eq!(formula.names().collect::<Vec<_>>(), ["bias"]);
///
/// let device = Device::best()?;
/// let (x, bias) = (device.upload(&[1.0f32, -2.0], [2, 1])?, device.upload(&[0.5f32, 1.0], [2])?);
/// let gemm = Gemm::new(&x, x.t()).epilogue(|acc| formula.build(acc, |_| Some(bias.per_column())));
/// assert_eq!(gemm.compute::<f32>()?.to_vec()?, [3.0, 0.0, 0.0, 10.0]);
/// # Ok::<(), anygemm::Error>(())
/// ```
#[derive(Clone)]
pub struct Formula {
    text: String,
    /// Operands come before their users, and the result is last.
    nodes: Vec<Node>,
}

#[derive(Clone)]
struct Node {
    value: Value,
    operands: Vec<usize>,
    /// Where it is first written.
    span: Range<usize>,
}

#[derive(Clone, PartialEq)]
enum Value {
    Acc,
    /// The bits, which tell −0 from 0.
    Number(u64),
    /// A whole number that no f64 holds.
    Whole(i64),
    Name(String),
    /// An index into the table.
    Call(usize),
    Cast(Cast),
}

impl Formula {
    /// The most bytes of text.
    const MAX_LENGTH: usize = 16_384;
    /// The most parentheses, calls and unary signs around any part.
    const MAX_NESTING: usize = 64;

    /// The names that [`build`](Self::build) looks up, once each, in the order in which they first appear.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().filter_map(|node| if let Value::Name(name) = &node.value { Some(&**name) } else { None })
    }

    /// The expression, with the value of each name from `look_up`. A name for which that has none is an error.
    pub fn build<'a>(&self, acc: Expr<'a>, mut look_up: impl FnMut(&str) -> Option<Expr<'a>>) -> Result<Expr<'a>> {
        let mut exprs: Vec<Expr<'a>> = Vec::new();
        for Node { value, operands, span } in &self.nodes {
            let operands: Vec<_> = operands.iter().map(|&operand| exprs[operand].clone()).collect();
            exprs.push(match value {
                Value::Acc => acc.clone(),
                Value::Number(bits) => f64::from_bits(*bits).into(),
                Value::Whole(whole) => (*whole).into(),
                Value::Name(name) => look_up(name).map(|expr| expr.named(name)).ok_or_else(|| {
                    let hint = quote::suggestion(name, ["acc"]).unwrap_or_default();
                    quote::mistake(&self.text, span, format!("{} has no value{hint}", quote::short(name)))
                })?,
                Value::Call(entry) => (table::ENTRIES[*entry].build)(&operands),
                Value::Cast(cast) => Expr::new(super::Kind::Elementwise(Op::Cast(*cast)), operands),
            });
        }
        Ok(exprs.pop().expect("an empty formula does not parse"))
    }

    /// The names of all functions, in alphabetical order.
    ///
    /// ```
    /// assert!(anygemm::Formula::functions().contains(&"softmax"));
    /// ```
    pub fn functions() -> Vec<&'static str> {
        let named = table::ENTRIES.iter().map(|entry| entry.name).filter(|name| name.starts_with(parser::starts_word));
        let mut names: Vec<_> = named.chain(table::CASTS.map(|(name, _)| name)).collect();
        names.sort_unstable();
        names.dedup();
        names
    }

    /// Says why a formula could not refer to a value by `name`, if so.
    ///
    /// ```
    /// use anygemm::Formula;
    ///
    /// assert!(Formula::check_name("bias_2").is_ok());
    /// assert!(["acc", "relu", "2x"].iter().all(|name| Formula::check_name(name).is_err()));
    /// ```
    pub fn check_name(name: &str) -> Result<()> {
        require!(
            name.starts_with(parser::starts_word) && name.chars().all(parser::continues_word),
            "{:?} is not a name: use ASCII letters, digits and _, and start with no digit",
            quote::short(name)
        );
        require!(
            parser::constant(name).is_none() && !Self::functions().contains(&name),
            "{name} already has a meaning in formulas: choose another name"
        );
        Ok(())
    }
}

impl FromStr for Formula {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Ok(Self { nodes: Parser::read(text)?, text: text.into() })
    }
}

impl fmt::Display for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

impl fmt::Debug for Formula {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Formula").field(&self.text).finish()
    }
}
