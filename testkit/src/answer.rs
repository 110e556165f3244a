//! What the memory of an output may hold after a call. All that the answer does not name must stay as it was.

use approx::abs_diff_eq;

use super::host::{CANARY, Host, Index, Number};
use super::numbers::stored;

/// What one element may hold. Values and limits are rounded once to the output's type before they are compared.
#[derive(Clone, Copy, Debug)]
pub enum Allowed {
    Untouched,
    /// A value, and how far each of its parts may be off. NaN and the infinities allow only themselves.
    Near(Number, f64),
    Between(f64, f64),
    Anything,
}

#[derive(Clone)]
pub struct Answer {
    /// The output before the call.
    pub before: Host,
    /// One for each position in its memory.
    allowed: Vec<Allowed>,
}

impl Answer {
    pub fn untouched(before: Host) -> Self {
        Self { allowed: vec![Allowed::Untouched; before.bytes.len() / before.dtype.size()], before }
    }

    /// An answer for every element of `before`.
    pub fn new(before: Host, allowed: &dyn Fn(Index) -> Allowed) -> Self {
        let mut answer = Self::untouched(before);
        answer.before.indices().for_each(|at| answer.allow(at, allowed(at)));
        answer
    }

    /// Replaces what an element was allowed before.
    pub fn allow(&mut self, at: Index, allowed: Allowed) {
        // An element must not start as what it is to become, or it could stay unwritten.
        if matches!(allowed, Allowed::Near(value, _) if value.re.is_nan() && self.before.get(at).is_nan()) {
            let place = self.before.place(at);
            self.before.bytes[place].fill(CANARY);
        }
        self.allowed[self.before.position(at)] = allowed;
    }

    /// The unrounded value of an element, if it has one.
    pub fn value(&self, at: Index) -> Option<Number> {
        if let Allowed::Near(value, _) = self.allowed[self.before.position(at)] { Some(value) } else { None }
    }

    /// What is wrong with the output after the call.
    pub fn fault(&self, found: &Host) -> Option<String> {
        let (size, round) = (found.dtype.size(), |x| stored(found.dtype.part(), x));
        let bytes = |position: usize| position * size..(position + 1) * size;
        let value = |position| found.decode(&found.bytes[bytes(position)]);
        let is_near = |x: f64, y: f64, slack| {
            x == y || (x.is_nan() && y.is_nan()) || (y.is_finite() && abs_diff_eq!(x, y, epsilon = slack))
        };
        let mut wrong = (0..self.allowed.len()).filter(|&position| !match self.allowed[position] {
            Allowed::Untouched => found.bytes[bytes(position)] == self.before.bytes[bytes(position)],
            Allowed::Near(y, slack) => {
                let x = value(position);
                is_near(x.re, round(y.re), slack) && (!found.dtype.is_complex() || is_near(x.im, round(y.im), slack))
            }
            Allowed::Between(low, high) => (round(low)..=round(high)).contains(&value(position).re),
            Allowed::Anything => true,
        });
        let first = wrong.next()?;
        let (count, x, allowed) = (1 + wrong.count(), value(first), self.allowed[first]);
        let index = found.indices().find(|&at| found.position(at) == first);
        let place = index.map_or(format!("in the padding at {first}"), |at| format!("at {at:?}"));
        Some(format!("has {count} wrong elements; the first, {place}, is {x:e} and not {allowed:?}"))
    }
}
