//! Draws a trial from a seed. A node stays only if its reference values are finite, varied and narrow, so that a wrong
//! result cannot hide in them, and every node that stays reaches an output.

mod dice;

use anygemm::{DType, Each, Pairs, Rounding};
use testkit::case::CANARY;
use testkit::host::{Host, Index};
use testkit::typed::{FLOATS, Typed};

use self::dice::Dice;
use super::formula::{ACC, Formula, Id, Op};
use super::reference::functions::FUNCTIONS;
use super::reference::table::{Table, broadcast};
use super::trial::Trial;

pub const EACH: [Each; 4] = [Each::Row, Each::Column, Each::Matrix, Each::Call];
pub const PAIRS: [Pairs; 2] = [Pairs::SideBySide, Pairs::Interleaved];
pub const ROUNDINGS: [Rounding; 4] = [Rounding::NearestEven, Rounding::TowardZero, Rounding::Down, Rounding::Up];
/// One of the library's eight may be C.
const MAX_MATRICES: usize = 7;

/// What a trial is drawn from.
#[derive(Clone, Copy)]
pub struct Scope {
    /// The least and the most of M, N and K.
    pub sizes: [[usize; 2]; 3],
    pub batches: &'static [[usize; 2]],
    pub inputs: &'static [DType],
    /// The least and the most operations.
    pub steps: [usize; 2],
    /// The most reductions among them; each may cost a kernel.
    pub reductions: usize,
    /// Whether one more output is a softmax.
    pub softmax: bool,
}

struct Generator {
    dice: Dice,
    formula: Formula,
    pairs: Option<Pairs>,
    /// The nodes that depend on the product.
    results: Vec<Id>,
    reductions_left: usize,
}

pub fn generate(seed: u64, scope: &Scope) -> Trial {
    let mut dice = Dice::new(seed);
    let pairs = dice.one_in(3).then(|| dice.pick(&PAIRS));
    let [m, n, k] = scope.sizes.map(|range| dice.size(range));
    let n = if pairs.is_some() { n.max(4).next_multiple_of(2) } else { n };
    let [outer, inner] = dice.pick(scope.batches);
    let (formula, accumulates) = product(&mut dice, [outer, inner, m, n], k, scope.inputs);
    let mut generator = Generator { dice, formula, pairs, results: vec![ACC], reductions_left: scope.reductions };
    let steps = scope.steps[0] + generator.dice.below(scope.steps[1] + 1 - scope.steps[0]);
    for _ in 0..8 * steps {
        if generator.results.len() <= steps {
            generator.try_step();
        }
    }
    generator.finish(accumulates, scope.softmax)
}

/// Most products are exact. All are scaled to about 1, where functions bend.
fn product(dice: &mut Dice, shape: Index, k: usize, inputs: &[DType]) -> (Formula, bool) {
    let ([outer, inner, m, n], scale) = (shape, 0.5f32.powi(k.max(1).ilog2() as i32 / 2));
    let exact = k > 32 || !dice.one_in(3);
    let element = move |dice: &mut Dice| if exact { dice.below(5) as f32 - 2.0 } else { dice.number() };
    let mut shapes = [[outer, inner, m, k], [outer, inner, k, n]];
    let shared = dice.below(2);
    shapes[shared] = dice.some_batches(shapes[shared]);
    let (a, b) = (dice.input(shapes[0], element), dice.input(shapes[1], |dice| scale * element(dice)));

    let (alpha, beta, dtype) = (dice.pick(&[1.0, 1.0, 0.5, -0.7]), dice.pick(&[1.0, -0.5, 0.3]), dice.dtype());
    let (accumulates, broadcast) = (dice.one_in(6), operand_shape(dice, shape));
    let c = match accumulates {
        true => Some(Host::new(dice.layout(shape), CANARY, |_| dice.number())),
        false => dice.one_in(4).then(|| dice.input(broadcast, Dice::number)),
    };
    (Formula::new(dice.pick(inputs), a, b).scaled(alpha, c.map(|c| (beta, Typed::new(dtype, c)))), accumulates)
}

/// A scalar, a vector or a matrix that broadcasts to `shape`.
fn operand_shape(dice: &mut Dice, shape: Index) -> Index {
    let [outer, inner, m, n] = dice.some_batches(shape);
    let [rows, columns] = dice.pick(&[[1, 1], [m, 1], [1, n], [1, n], [m, n], [m, n]]);
    [outer, inner, rows, columns]
}

/// Whether a table can tell right results from wrong ones. A few wide spans are left, as beside the jump of a cast.
fn is_telling(Table { spans, .. }: &Table) -> bool {
    let typical = spans.iter().map(|span| span.magnitude()).sum::<f64>() / spans.len() as f64;
    let wide = spans.iter().filter(|span| span.high - span.low > (span.magnitude() + typical) / 4096.0).count();
    let usual = spans.iter().filter(|&&span| span == spans[spans.len() / 2]).count();
    let bounded = spans.iter().all(|span| span.magnitude() < 3e4);
    bounded && typical > 1e-4 && 20 * wide <= spans.len() && (spans.len() == 1 || 10 * usual <= 9 * spans.len())
}

impl Generator {
    /// Adds an operation with its leaves, or nothing.
    fn try_step(&mut self) {
        let before = (self.formula.nodes.len(), self.formula.matrices.len(), self.reductions_left);
        let latest = *self.results.last().unwrap();
        let x = if self.dice.one_in(3) { self.dice.pick(&self.results) } else { latest };
        match self.step(x) {
            Some(id) if self.is_sound(id) => self.results.push(id),
            _ => {
                self.formula.nodes.truncate(before.0);
                self.formula.matrices.truncate(before.1);
                self.reductions_left = before.2;
            }
        }
    }

    /// Only a single number may lack the product's batch axes.
    fn is_sound(&self, id: Id) -> bool {
        let shape = self.formula.shape(id);
        (shape == [1; 4] || shape[..2] == self.formula.shape(ACC)[..2]) && is_telling(&self.formula.nodes[id].values)
    }

    fn step(&mut self, x: Id) -> Option<Id> {
        let (shape, whole) = (self.formula.shape(x), self.formula.shape(ACC));
        let pairs = self.pairs.filter(|_| shape[3] == whole[3]);
        let (each, dtype, rounding) = (self.dice.pick(&EACH), self.dice.pick(FLOATS), self.dice.pick(&ROUNDINGS));
        let op = match (self.dice.below(12), pairs) {
            (0..3, Some(pairs)) if self.dice.one_in(2) => self.dice.pick(&[Op::Swiglu(pairs), Op::Geglu(pairs)]),
            (0..3, Some(pairs)) => {
                let halves = [0, 1].map(|half| self.formula.add(Op::Half(pairs, half), &[x]));
                let name = self.dice.pick(&["mul", "sub", "max"]);
                return Some(self.formula.apply(name, &halves));
            }
            (3, _) => self.dice.pick(&[Op::Cast(dtype, rounding), Op::SaturatingCast(dtype, rounding)]),
            (4..7, _) if shape != [1; 4] => {
                self.reductions_left = self.reductions_left.checked_sub(1)?;
                let plain = self.dice.pick(&[Op::Sum(each), Op::Sum(each), Op::Largest(each), Op::LargestAbs(each)]);
                self.dice.pick(&[plain, plain, plain, plain, Op::Softmax, Op::LogSoftmax, Op::LogSumExp])
            }
            _ => return Some(self.function(x)),
        };
        let id = self.formula.add(op, &[x]);
        if self.formula.shape(id) == shape || self.pairs.is_some_and(|_| self.formula.shape(id)[3] > 1) {
            return Some(id);
        }
        // Half of the reductions are fed back at once, as a normalisation does.
        let name = self.dice.pick(&["sub", "mul", "div"]);
        Some(if self.is_sound(id) && self.dice.one_in(2) { self.formula.apply(name, &[x, id]) } else { id })
    }

    fn function(&mut self, x: Id) -> Id {
        let function = &FUNCTIONS[self.dice.below(FUNCTIONS.len())];
        let mut operands = vec![x];
        if ["sqrt", "log"].contains(&function.name) {
            let (size, floor) = (self.formula.apply("abs", &[x]), self.formula.number(0.125));
            operands[0] = self.formula.apply("add", &[size, floor]);
        }
        while operands.len() < function.operands {
            let shape = broadcast(operands.iter().map(|&id| self.formula.shape(id))).unwrap();
            let (operand, place) = (self.operand(shape), self.dice.below(operands.len() + 1));
            operands.insert(place, operand);
        }
        self.formula.apply(function.name, &operands)
    }

    /// An earlier node, a new matrix or a number, that broadcasts with `shape`.
    fn operand(&mut self, shape: Index) -> Id {
        let earlier = self.dice.pick(&self.results);
        match self.dice.below(5) {
            0 | 1 if broadcast([shape, self.formula.shape(earlier)]).is_some() => earlier,
            0..4 if self.formula.matrices.len() < MAX_MATRICES => {
                let [outer, inner, m, n] = self.formula.shape(ACC);
                let shape = operand_shape(&mut self.dice, [outer, inner, m, if shape[3] == 1 { n } else { shape[3] }]);
                self.formula.matrix(self.dice.dtype(), self.dice.input(shape, Dice::number))
            }
            _ => self.formula.number(self.dice.number()),
        }
    }

    /// Stores the nodes that nothing reads, added up where there are too many, and perhaps some others.
    fn finish(mut self, accumulates: bool, softmax: bool) -> Trial {
        let is_read = |id: &Id| self.formula.nodes.iter().any(|node| node.operands.contains(id));
        let unread: Vec<_> = self.results.iter().copied().filter(|id| !is_read(id)).collect();
        let (room, mut stored) = (4 - usize::from(accumulates) - usize::from(softmax), Vec::<Id>::new());
        for id in unread {
            let fits = |&other: &Id| broadcast([id, other].map(|id| self.formula.shape(id))).is_some();
            match stored.iter().position(fits) {
                // One place stays free for a result of the other width.
                Some(index) if stored.len() + 1 >= room => {
                    stored[index] = self.formula.apply("add", &[stored[index], id])
                }
                _ => stored.push(id),
            }
        }
        while stored.len() < room && self.dice.one_in(3) {
            stored.push(self.dice.pick(&self.results));
        }

        let whole = self.formula.shape(ACC);
        let latest =
            |wanted: &dyn Fn(Index) -> bool| self.results.iter().copied().rfind(|&id| wanted(self.formula.shape(id)));
        let (first, logits) = (latest(&|shape| shape == whole), latest(&|shape| shape[2] == whole[2] && shape[3] > 1));
        if softmax {
            stored.insert(0, self.formula.add(Op::Softmax, &[logits.unwrap_or(ACC)]));
        }
        let mut trial = Trial { accumulates, ..Trial::new(self.formula) };
        if accumulates {
            trial.outputs.push((first.unwrap(), trial.formula.addend.clone().unwrap().1));
        }
        stored.into_iter().fold(trial, |trial, id| {
            let layout = self.dice.layout(trial.formula.shape(id));
            trial.store_as(id, self.dice.dtype(), layout)
        })
    }
}
