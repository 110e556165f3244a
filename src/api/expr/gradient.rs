//! Differentiates an expression in reverse mode, and puts other values into it, so that a framework can train through
//! a fused epilogue.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use kernels::problem::epilogue::{Cast, Function, Op};
use kernels::problem::{Error, Result};

use super::{Each, Expr, Kind, Term};

type Address<'a> = *const Term<'a>;

/// The distinct terms of some expressions, with operands before their users.
fn terms<'e, 'a>(roots: &'e [Expr<'a>]) -> Vec<&'e Expr<'a>> {
    fn visit<'e, 'a>(expr: &'e Expr<'a>, seen: &mut HashSet<Address<'a>>, order: &mut Vec<&'e Expr<'a>>) {
        if seen.insert(expr.address()) {
            expr.0.operands.iter().for_each(|operand| visit(operand, seen, order));
            order.push(expr);
        }
    }
    let (mut seen, mut order) = (HashSet::new(), Vec::new());
    roots.iter().for_each(|root| visit(root, &mut seen, &mut order));
    order
}

impl<'a> Expr<'a> {
    fn address(&self) -> Address<'a> {
        Arc::as_ptr(&self.0)
    }

    /// Whether `other` is this very value, or a clone of it. Equal expressions that were built apart are not.
    ///
    /// ```
    /// let x = anygemm::Expr::row_index();
    /// assert!(x.is(&x.clone()) && !x.relu().is(&x.relu()));
    /// assert!(x.relu().uses(&x) && !x.uses(&x.relu()));
    /// ```
    pub fn is(&self, other: &Self) -> bool {
        self.address() == other.address()
    }

    /// Whether `other` [is](Self::is) this value, or one that it is computed from.
    pub fn uses(&self, other: &Self) -> bool {
        terms(std::slice::from_ref(self)).into_iter().any(|term| term.is(other))
    }

    /// The `exprs`, with each of `variables` replaced by the value at its place in `values`. An epilogue that is built
    /// once on [placeholders](Self::placeholder) can so be kept, and used in many calls.
    ///
    /// ```
    /// use anygemm::{DType, Device, Expr, Gemm};
    ///
    /// let variable = Expr::placeholder(DType::F32, [1]);
    /// let square = [&variable * &variable];
    /// let x = Device::best()?.upload(&[2.0f32], [1, 1])?;
    /// let gemm = Gemm::new(&x, &x).epilogue(|acc| Expr::substitute(&square, &[variable], &[acc]));
    /// assert_eq!(gemm.compute::<f32>()?.to_vec()?, [16.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn substitute(exprs: &[Self], variables: &[Self], values: &[Self]) -> Vec<Self> {
        let mut new: HashMap<_, _> = variables.iter().map(Self::address).zip(values.iter().cloned()).collect();
        let updated = |new: &HashMap<_, Self>, old: &Self| new.get(&old.address()).unwrap_or(old).clone();
        for term in terms(exprs) {
            let operands = &term.0.operands;
            if !new.contains_key(&term.address()) && operands.iter().any(|old| new.contains_key(&old.address())) {
                let operands = operands.iter().map(|old| updated(&new, old)).collect();
                new.insert(term.address(), Self::new(term.0.kind.clone(), operands));
            }
        }
        exprs.iter().map(|old| updated(&new, old)).collect()
    }

    /// The gradient of each of the real `variables`, where `seed` is the gradient of this expression; or none where
    /// that is zero everywhere. Each has this expression's rows, so sum it over the axes along which its variable is
    /// broadcast.
    ///
    /// Element-wise functions, gates, `rope`, `softmax` and `log_softmax` have gradients, which at a kink are PyTorch's.
    /// Any other reduction, a cast that saturates or gives integers, and the parts of a complex number are an error,
    /// if a variable reaches the result through one.
    ///
    /// ```
    /// use anygemm::{Device, Gemm};
    ///
    /// let x = Device::best()?.upload(&[3.0f32], [1, 1])?;
    /// let slope = Gemm::new(&x, &x).epilogue(|acc| {
    ///     (&acc * &acc).gradients(1, &[acc]).map(|found| Vec::from_iter(found.into_iter().flatten()))
    /// });
    /// assert_eq!(slope.compute::<f32>()?.to_vec()?, [18.0]);
    /// # Ok::<(), anygemm::Error>(())
    /// ```
    pub fn gradients(&self, seed: impl Into<Self>, variables: &[Self]) -> Result<Vec<Option<Self>>> {
        let (order, numbers) = (terms(std::slice::from_ref(self)), Numbers::new());
        let mut varying: HashSet<_> = variables.iter().map(Self::address).collect();
        for term in &order {
            if let Kind::Invalid(error) = &term.0.kind {
                return Err(error.clone());
            } else if term.0.operands.iter().any(|operand| varying.contains(&operand.address())) {
                varying.insert(term.address());
            }
        }
        let mut found = HashMap::from([(self.address(), seed.into())]);
        for term in order.into_iter().rev().filter(|term| !variables.iter().any(|variable| variable.is(term))) {
            let Some(gradient) = found.get(&term.address()).cloned() else { continue };
            for (place, operand) in term.0.operands.iter().enumerate() {
                if varying.contains(&operand.address())
                    && let Some(share) = term.passed_back(&gradient, place, &numbers)?
                {
                    found.entry(operand.address()).and_modify(|sum| *sum = &*sum + &share).or_insert(share);
                }
            }
        }
        Ok(variables.iter().map(|variable| found.get(&variable.address()).cloned()).collect())
    }

    /// What the operand at `place` gets of this term's gradient `g`.
    fn passed_back(&self, g: &Self, place: usize, numbers: &Numbers<'a>) -> Result<Option<Self>> {
        let x = &self.0.operands[place];
        Ok(Some(match self.0.kind {
            Kind::Elementwise(Op::Apply(function)) => return self.through_function(function, g, place, numbers),
            Kind::Elementwise(Op::Cast(Cast { dtype, saturates: false, .. }))
                if dtype.size() > 1 && !dtype.is_integer() =>
            {
                g.clone()
            }
            Kind::Half(pairs, half) => {
                let mut halves = vec![self.spread(g), self.spread(&numbers.zero)];
                halves.rotate_left(half as usize);
                Self::new(Kind::Join(pairs), halves)
            }
            Kind::Join(pairs) => g.halves(pairs)[place].clone(),
            Kind::Softmax => self * (g - (self * g).sum(Each::Row)),
            Kind::LogSoftmax => g - self.exp() * x.spread(g).sum(Each::Row),
            Kind::Elementwise(_) => return Err(refusal("a cast that saturates, or that gives 8 bits or integers,")),
            Kind::Part(_) | Kind::Conjugate => return Err(refusal("re(), im() or conj()")),
            _ => return Err(refusal("a reduction")),
        }))
    }

    fn through_function(
        &self,
        function: Function,
        g: &Self,
        place: usize,
        numbers: &Numbers<'a>,
    ) -> Result<Option<Self>> {
        use Function::*;
        let (Numbers { zero, half, one }, operands) = (numbers, &self.0.operands);
        let (x, other) = (&operands[place], || &operands[1 - place]);
        let unless = |condition: Self| condition.choice(zero, g);
        Ok(Some(match (function, place) {
            (Below | Equal | Not, _) | (Select | Spread, 0) => return Ok(None),
            (Plus | Spread, _) | (Minus, 0) | (MulAdd, 2) => g.clone(),
            (Minus | Negated, _) => -g,
            (Times | MulAdd, _) => g * other(),
            (Over, 0) => g / other(),
            (Over, _) => -(g * self / x),
            (Select, 1) => operands[0].choice(g, zero),
            (Select, _) => unless(operands[0].clone()),
            (Min, _) => x.equal(other()).choice(g * half, unless(other().below(x))),
            (Max, _) => x.equal(other()).choice(g * half, unless(x.below(other()))),
            (Clamp, 0) => unless(x.below(&operands[1]).max(operands[2].below(x))),
            (Clamp, 1) => operands[0].below(x).min(x.below(&operands[2])).choice(g, zero),
            (Clamp, _) => x.below(operands[0].max(&operands[1])).choice(g, zero),
            (Abs, _) => g * (zero.below(x) - x.below(zero)),
            (Sqrt, _) => g * half / self,
            (Exp, _) => g * self,
            (Log, _) => g / x,
            (Tanh, _) => g * (-self).mul_add(self, one),
            (Sigmoid, _) => g * self * (one - self),
            (Relu, _) => unless(self.equal(zero)),
            (Gelu, _) => g * x.gelu_slope(),
            (GeluTanh, _) => g * x.gelu_tanh_slope(),
            (Silu, _) => g * x.silu_slope(),
            _ => return Err(refusal("the gradient of an activation")),
        }))
    }
}

/// The numbers that gradients share, since a call has room for only a few.
struct Numbers<'a> {
    zero: Expr<'a>,
    half: Expr<'a>,
    one: Expr<'a>,
}

impl Numbers<'_> {
    fn new() -> Self {
        Self { zero: 0.into(), half: 0.5.into(), one: 1.into() }
    }
}

fn refusal(what: &str) -> Error {
    Error::unsupported(format!("{what} in an epilogue cannot be differentiated: apply it to the result afterwards"))
}
