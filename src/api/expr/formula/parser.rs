//! Reads a formula from left to right, and stops at its first mistake. Only nesting recurses, and that is limited.
//!
//! ```text
//! comparison = sum [("<" | "<=" | ">" | ">=" | "==" | "!=") sum]
//! sum        = product {("+" | "-") product}
//! product    = factor {("*" | "/") factor}
//! factor     = ("-" | "+") factor | "(" comparison ")" | number | word ["(" comparison {"," comparison} ")"]
//! ```

use std::ops::Range;

use kernels::problem::epilogue::{Cast, Rounding};
use kernels::problem::{DType, Error, Result};

use super::quote::{self, short};
use super::table::{CASTS, ENTRIES, ROUNDINGS};
use super::{Formula, Node, Value};
use crate::api::expr::MAX_TERMS;

const COMPARISONS: [&str; 6] = ["<=", ">=", "==", "!=", "<", ">"];
/// What other languages and typeset text have, and what to write for it.
const FOREIGN: [(&[&str], &str); 6] = [
    (&["**", "^"], "write a power as x * x or exp(y * log(x))"),
    (&["−", "–"], "write -"),
    (&["×", "·"], "write *"),
    (&["="], "compare with =="),
    (&["&", "|"], "combine conditions with min and max"),
    (&["[", "]", "{", "}"], "group with ( and )"),
];

pub fn starts_word(character: char) -> bool {
    character.is_ascii_alphabetic() || character == '_'
}

pub fn continues_word(character: char) -> bool {
    starts_word(character) || character.is_ascii_digit()
}

fn starts_number(character: char) -> bool {
    character.is_ascii_digit() || character == '.'
}

pub(super) fn constant(word: &str) -> Option<Value> {
    match word {
        "acc" => Some(Value::Acc),
        "inf" => Some(Value::Number(f64::INFINITY.to_bits())),
        "nan" => Some(Value::Number(f64::NAN.to_bits())),
        _ => None,
    }
}

/// The bytes of the token that `rest` starts with.
fn token_length(rest: &str) -> usize {
    let Some(first) = rest.chars().next() else { return 0 };
    let number = starts_number(first);
    if !number && !starts_word(first) {
        let pair = COMPARISONS.iter().chain(&["**"]).find(|symbol| rest.starts_with(**symbol));
        return pair.map_or(first.len_utf8(), |symbol| symbol.len());
    }
    let in_number = |at, next| next == '.' || matches!(next, '+' | '-') && rest[..at].ends_with(['e', 'E']);
    let end = rest.char_indices().find(|&(at, next)| !(continues_word(next) || number && in_number(at, next)));
    end.map_or(rest.len(), |(at, _)| at)
}

/// A node's index.
type Id = usize;
type Span = Range<usize>;

pub(super) struct Parser<'t> {
    text: &'t str,
    /// The next token, which is empty at the end.
    next: Span,
    nesting: usize,
    nodes: Vec<Node>,
}

impl<'t> Parser<'t> {
    pub fn read(text: &'t str) -> Result<Vec<Node>> {
        let mut parser = Self { text, next: 0..0, nesting: 0, nodes: Vec::new() };
        parser.advance()?;
        parser.comparison()?;
        match parser.peek() {
            "" => Ok(parser.nodes),
            ")" => Err(parser.mistake(&parser.next, "this ) closes nothing: remove it".into())),
            _ => Err(parser.expected("an operator")),
        }
    }

    fn peek(&self) -> &'t str {
        &self.text[self.next.clone()]
    }

    /// Moves on, and returns the token that it leaves.
    fn advance(&mut self) -> Result<Span> {
        let rest = self.text[self.next.end..].trim_start();
        let start = if rest.is_empty() { self.next.end } else { self.text.len() - rest.len() };
        let left = std::mem::replace(&mut self.next, start..start + token_length(rest));
        if self.next.end > Formula::MAX_LENGTH {
            return Err(
                self.mistake(&self.next, format!("it is longer than {} bytes: shorten it", Formula::MAX_LENGTH))
            );
        }
        Ok(left)
    }

    /// Takes the next token if it is one of `symbols`.
    fn take(&mut self, symbols: &[&str]) -> Result<Option<Span>> {
        symbols.contains(&self.peek()).then(|| self.advance()).transpose()
    }

    fn comparison(&mut self) -> Result<Id> {
        let left = self.sum()?;
        let Some(symbol) = self.take(&COMPARISONS)? else { return Ok(left) };
        let right = self.sum()?;
        if COMPARISONS.contains(&self.peek()) {
            return Err(self.mistake(&self.next, "comparisons do not chain: write (a < b) * (b < c)".into()));
        }
        self.apply(symbol, vec![left, right])
    }

    fn sum(&mut self) -> Result<Id> {
        self.chain(&["+", "-"], |parser| parser.chain(&["*", "/"], Self::factor))
    }

    fn chain(&mut self, symbols: &[&str], operand: fn(&mut Self) -> Result<Id>) -> Result<Id> {
        let mut left = operand(self)?;
        while let Some(symbol) = self.take(symbols)? {
            let right = operand(self)?;
            left = self.apply(symbol, vec![left, right])?;
        }
        Ok(left)
    }

    fn factor(&mut self) -> Result<Id> {
        match self.peek() {
            "+" => self.nested(|parser, _| parser.factor()),
            "-" => self.nested(|parser, sign| {
                let operand = parser.factor()?;
                parser.apply(sign, vec![operand])
            }),
            "(" => self.nested(|parser, open| {
                let inner = parser.comparison()?;
                parser.close(&open, "an operator or )").map(|()| inner)
            }),
            token if token.starts_with(starts_number) => self.number(),
            token if token.starts_with(starts_word) => self.word(),
            _ => Err(self.expected("acc, a number, a name or (")),
        }
    }

    /// Takes the next token, which opens a level, and lets `inside` read on.
    fn nested(&mut self, inside: impl FnOnce(&mut Self, Span) -> Result<Id>) -> Result<Id> {
        if self.nesting == Formula::MAX_NESTING {
            return Err(self.mistake(&self.next, format!("it nests more than {} deep: flatten it", self.nesting)));
        }
        self.nesting += 1;
        let id = self.advance().and_then(|opening| inside(self, opening));
        self.nesting -= 1;
        id
    }

    fn close(&mut self, open: &Span, expected: &str) -> Result<()> {
        match self.peek() {
            ")" => self.advance().map(drop),
            "" => Err(self.mistake(open, "this ( is never closed: add a )".into())),
            _ => Err(self.expected(expected)),
        }
    }

    fn number(&mut self) -> Result<Id> {
        let (token, span) = (self.peek(), self.advance()?);
        let is_zero = || token.bytes().take_while(|byte| !b"eE".contains(byte)).all(|byte| b"0.".contains(&byte));
        let digits = token.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|byte| byte == b'0'));
        let digits = digits.map_or(token, |(whole, _)| whole).trim_start_matches('0');
        let fault = match token.parse::<f64>() {
            Ok(number) if number.is_infinite() => "is too large for f64: write inf if that is meant",
            Ok(0.0) if !is_zero() => "is too small for f64: write 0 if that is meant",
            Ok(number)
                if number != 0.0
                    && digits.bytes().all(|byte| byte.is_ascii_digit())
                    && digits.parse::<i64>().is_err()
                    && format!("{number:.0}") != digits =>
            {
                "is a whole number beyond 64 bits: write it with an exponent, as in 1e19, if it may be rounded"
            }
            Ok(number) => {
                let exact = digits.parse().ok().filter(|&whole: &i64| i128::from(whole) != number as i128);
                return self.add(exact.map_or(Value::Number(number.to_bits()), Value::Whole), Vec::new(), span);
            }
            Err(_) => "is not a number: write one as in 2, 0.5 or 1e-3, and a product with *",
        };
        Err(self.mistake(&span, format!("{} {fault}", short(token))))
    }

    fn word(&mut self) -> Result<Id> {
        let (word, span, functions) = (self.peek(), self.advance()?, Formula::functions());
        match (self.peek() == "(", functions.contains(&word)) {
            (false, false) => self.add(constant(word).unwrap_or_else(|| Value::Name(word.into())), Vec::new(), span),
            (false, true) => Err(self.mistake(&span, format!("{word} is a function: give it its arguments in ( )"))),
            (true, false) => {
                let hint = quote::suggestion(word, functions.iter().copied());
                let hint = hint.unwrap_or_else(|| format!(": choose from {}", functions.join(", ")));
                Err(self.mistake(&span, format!("there is no function {}{hint}", short(word))))
            }
            (true, true) => self.nested(|parser, open| match CASTS.iter().find(|(name, _)| *name == word) {
                Some(&(_, saturates)) => parser.cast(span, &open, saturates),
                None => parser.call(span, &open),
            }),
        }
    }

    fn call(&mut self, name: Span, open: &Span) -> Result<Id> {
        let mut operands = if self.peek() == ")" { Vec::new() } else { vec![self.comparison()?] };
        while self.take(&[","])?.is_some() {
            operands.push(self.comparison()?);
        }
        self.close(open, "an operator, a comma or )")?;
        self.apply(name, operands)
    }

    fn cast(&mut self, name: Span, open: &Span, saturates: bool) -> Result<Id> {
        let operand = self.comparison()?;
        self.take(&[","])?.ok_or_else(|| self.expected("a comma and a type, as in cast(acc, bf16)"))?;
        let dtype = self.peek().parse().map_err(|_| {
            let types: Vec<_> = DType::ALL.iter().map(DType::to_string).collect();
            self.expected(&format!("one of {}", types.join(", ")))
        })?;
        self.advance()?;
        let rounding = self.option(&ROUNDINGS)?.unwrap_or(Rounding::NearestEven);
        self.close(open, ")")?;
        self.add(Value::Cast(Cast { dtype, rounding, saturates }), vec![operand], name)
    }

    /// After a comma, one of some words.
    fn option<T: Copy>(&mut self, options: &[(impl AsRef<str>, T)]) -> Result<Option<T>> {
        if self.take(&[","])?.is_none() {
            return Ok(None);
        }
        let words: Vec<_> = options.iter().map(|(word, _)| word.as_ref()).collect();
        let chosen = words.iter().position(|&word| word == self.peek());
        let chosen = chosen.ok_or_else(|| self.expected(&format!("one of {}", words.join(", "))))?;
        self.advance().map(|_| Some(options[chosen].1))
    }

    /// Applies the operator or function that is written at `span`.
    fn apply(&mut self, span: Span, operands: Vec<Id>) -> Result<Id> {
        let (name, count) = (&self.text[span.clone()], operands.len());
        let Some(entry) = ENTRIES.iter().position(|entry| entry.name == name && entry.operands.len() == count) else {
            let forms = ENTRIES.iter().filter(|entry| entry.name == name);
            let forms: Vec<_> = forms.map(|entry| format!("{name}({})", entry.operands.join(", "))).collect();
            let arguments = if count == 1 { "argument" } else { "arguments" };
            return Err(
                self.mistake(&span, format!("{name} does not take {count} {arguments}: write {}", forms.join(" or ")))
            );
        };
        self.add(Value::Call(entry), operands, span)
    }

    /// Finds the node, if it was written before.
    fn add(&mut self, value: Value, operands: Vec<Id>, span: Span) -> Result<Id> {
        if let Some(known) = self.nodes.iter().position(|node| node.value == value && node.operands == operands) {
            return Ok(known);
        }
        if self.nodes.len() == MAX_TERMS {
            return Err(self.mistake(&span, format!("it has more than {MAX_TERMS} operations: simplify it")));
        }
        self.nodes.push(Node { value, operands, span });
        Ok(self.nodes.len() - 1)
    }

    fn expected(&self, what: &str) -> Error {
        let token = self.peek();
        let found = if token.is_empty() { "the end".into() } else { format!("{:?}", short(token)) };
        let hint = match FOREIGN.iter().find(|(tokens, _)| tokens.contains(&token)) {
            Some((_, hint)) => format!(": {hint}"),
            None if !token.is_ascii() => ": formulas are written in ASCII".into(),
            None => String::new(),
        };
        self.mistake(&self.next, format!("expected {what}, but found {found}{hint}"))
    }

    fn mistake(&self, span: &Span, message: String) -> Error {
        quote::mistake(self.text, span, message)
    }
}
