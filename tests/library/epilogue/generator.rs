//! Draws a formula from a seed. A node stays only if its reference values are finite, varied and narrow, so that a wrong
//! result cannot hide in them, and every node that stays reaches an output.

use anygemm::{DType, Each, Layout, Pairs, Rounding};
use testkit::{Case, Host, Index, strided};

use super::formula::{ACC, Formula, Id, Op};
use super::reference::functions::FUNCTIONS;
use super::reference::table::{Table, broadcast};

pub const FLOATS: &[DType] = &[DType::Bf16, DType::F16, DType::F32];
pub const EACH: [Each; 4] = [Each::Row, Each::Column, Each::Matrix, Each::Call];
pub const PAIRS: [Pairs; 2] = [Pairs::SideBySide, Pairs::Interleaved];
pub const ROUNDINGS: [Rounding; 4] = [Rounding::NearestEven, Rounding::TowardZero, Rounding::Down, Rounding::Up];
/// One of the library's eight may be C.
const MAX_MATRICES: usize = 7;

/// What a formula is drawn from.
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
    spacing: Spacing,
    formula: Formula,
    pairs: Option<Pairs>,
    /// The nodes that depend on the product.
    results: Vec<Id>,
    reductions_left: usize,
}

fn one_in(count: usize) -> bool {
    fastrand::usize(..count) == 0
}

fn pick<T: Copy>(choices: &[T]) -> T {
    *fastrand::choice(choices).unwrap()
}

/// Half are f32, which hides the least.
fn any_dtype() -> DType {
    pick(&[DType::F32, DType::F32, DType::Bf16, DType::F16])
}

/// From −2 to 2. Half are multiples of ¼, which comparisons find equal to other values.
fn any_number() -> f32 {
    if one_in(2) { f32::from(fastrand::i8(-8..=8)) / 4.0 } else { 4.0 * fastrand::f32() - 2.0 }
}

/// `shape`, with each batch axis kept or broadcast.
fn some_batches([outer, inner, rows, columns]: Index) -> Index {
    [pick(&[outer, 1]), pick(&[inner, inner, 1]), rows, columns]
}

/// A scalar, a vector or a matrix that broadcasts to `shape`.
fn operand_shape(shape: Index) -> Index {
    let [outer, inner, m, n] = some_batches(shape);
    let [rows, columns] = pick(&[[1, 1], [m, 1], [1, n], [1, n], [m, n], [m, n]]);
    [outer, inner, rows, columns]
}

#[derive(Clone, Copy)]
struct Spacing {
    /// Whether sizes and lines are multiples of 8, as the widest loads and stores need.
    aligned: bool,
}

impl Spacing {
    /// A size from `least` to `most`, or the next aligned one.
    fn size(self, [least, most]: [usize; 2]) -> usize {
        let most = if one_in(8) { most.min(least + 2) } else { most };
        fastrand::usize(least..=most).next_multiple_of(if self.aligned { 8 } else { 1 })
    }

    /// By rows or by columns, with or without gaps between elements, lines and matrices.
    fn layout(self, shape: Index) -> Layout {
        let gap = || if self.aligned { pick(&[0, 0, 8]) } else { pick(&[0, 0, 1, 3]) };
        let (mut strides, mut reach) = ([0; 4], if !self.aligned && one_in(6) { 2 } else { 1 });
        for axis in if one_in(3) { [2, 3, 1, 0] } else { [3, 2, 1, 0] } {
            strides[axis] = reach;
            reach = reach * shape[axis].max(1) + gap();
        }
        strided(shape, strides, 4 * gap() + usize::from(!self.aligned && one_in(2)))
    }

    /// An input. Now and then a stride of 0 repeats it along an axis.
    fn input(self, dtype: DType, shape: Index, element: &dyn Fn() -> f32) -> Host {
        let layout = self.layout(shape);
        let mut strides: Index = layout.strides().try_into().unwrap();
        if one_in(6) {
            strides[fastrand::usize(..2)] = 0;
        }
        Host::new(dtype, strided(shape, strides, layout.offset()), |_| f64::from(element()))
    }
}

/// Seeds this thread's generator, from which all choices come.
pub fn generate(seed: u64, scope: &Scope) -> Formula {
    fastrand::seed(seed);
    let (spacing, pairs) = (Spacing { aligned: one_in(2) }, one_in(3).then(|| pick(&PAIRS)));
    let ([m, n, k], [outer, inner]) = (scope.sizes.map(|range| spacing.size(range)), pick(scope.batches));
    let n = if pairs.is_some() { n.max(4).next_multiple_of(2) } else { n };
    let formula = Formula::new(product(spacing, [outer, inner, m, n], k, pick(scope.inputs)));
    let mut generator = Generator { spacing, formula, pairs, results: vec![ACC], reductions_left: scope.reductions };
    let steps = fastrand::usize(scope.steps[0]..=scope.steps[1]);
    for _ in 0..8 * steps {
        if generator.results.len() <= steps {
            generator.try_step();
        }
    }
    generator.finish(scope.softmax)
}

/// Most products are exact. All are scaled to about 1, where functions bend.
fn product(spacing: Spacing, shape: Index, k: usize, dtype: DType) -> Case {
    let ([outer, inner, m, n], scale) = (shape, 0.5f32.powi(k.max(1).ilog2() as i32 / 2));
    let exact = k > 32 || !one_in(3);
    let element = || if exact { f32::from(fastrand::i8(-2..=2)) } else { any_number() };
    let (mut shapes, shared) = ([[outer, inner, m, k], [outer, inner, k, n]], fastrand::usize(..2));
    shapes[shared] = some_batches(shapes[shared]);
    let (a, b) = (spacing.input(dtype, shapes[0], &element), spacing.input(dtype, shapes[1], &|| scale * element()));

    let [alpha, beta] = [pick(&[1.0f32, 1.0, 0.5, -0.7]), pick(&[1.0, -0.5, 0.3])].map(f64::from);
    let case = Case::operands(a, b).alpha(alpha);
    match one_in(6) {
        true => case.onto(beta, Host::new(any_dtype(), spacing.layout(shape), |_| f64::from(any_number()))),
        false if one_in(4) => case.plus(beta, spacing.input(any_dtype(), operand_shape(shape), &any_number)),
        false => case,
    }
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
        let before = (self.formula.nodes.len(), self.formula.case.inputs.len(), self.reductions_left);
        let latest = *self.results.last().unwrap();
        let x = if one_in(3) { pick(&self.results) } else { latest };
        match self.step(x) {
            Some(id) if self.is_sound(id) => self.results.push(id),
            _ => {
                self.formula.nodes.truncate(before.0);
                self.formula.case.inputs.truncate(before.1);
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
        let (each, dtype, rounding) = (pick(&EACH), pick(FLOATS), pick(&ROUNDINGS));
        let op = match (fastrand::usize(..12), pairs) {
            (0..3, Some(pairs)) if one_in(2) => pick(&[Op::Swiglu(pairs), Op::Geglu(pairs)]),
            (0..3, Some(pairs)) => {
                let halves = [0, 1].map(|half| self.formula.add(Op::Half(pairs, half), &[x]));
                let name = pick(&["mul", "sub", "max"]);
                return Some(self.formula.apply(name, &halves));
            }
            (3, _) => pick(&[Op::Cast(dtype, rounding), Op::SaturatingCast(dtype, rounding)]),
            (4..7, _) if shape != [1; 4] => {
                self.reductions_left = self.reductions_left.checked_sub(1)?;
                let plain = pick(&[Op::Sum(each), Op::Sum(each), Op::Largest(each), Op::LargestAbs(each)]);
                pick(&[plain, plain, plain, plain, Op::Softmax, Op::LogSoftmax, Op::LogSumExp])
            }
            _ => return Some(self.function(x)),
        };
        let id = self.formula.add(op, &[x]);
        if self.formula.shape(id) == shape || self.pairs.is_some_and(|_| self.formula.shape(id)[3] > 1) {
            return Some(id);
        }
        // Half of the reductions are fed back at once, as a normalisation does.
        let name = pick(&["sub", "mul", "div"]);
        Some(if self.is_sound(id) && one_in(2) { self.formula.apply(name, &[x, id]) } else { id })
    }

    fn function(&mut self, x: Id) -> Id {
        let function = &FUNCTIONS[fastrand::usize(..FUNCTIONS.len())];
        let mut operands = vec![x];
        if ["sqrt", "log"].contains(&function.name) {
            let (size, floor) = (self.formula.apply("abs", &[x]), self.formula.number(0.125));
            operands[0] = self.formula.apply("add", &[size, floor]);
        }
        while operands.len() < function.operands {
            let shape = broadcast(operands.iter().map(|&id| self.formula.shape(id))).unwrap();
            let (operand, place) = (self.operand(shape), fastrand::usize(..=operands.len()));
            operands.insert(place, operand);
        }
        self.formula.apply(function.name, &operands)
    }

    /// An earlier node, a new matrix or a number, that broadcasts with `shape`.
    fn operand(&mut self, shape: Index) -> Id {
        let earlier = pick(&self.results);
        match fastrand::usize(..5) {
            0 | 1 if broadcast([shape, self.formula.shape(earlier)]).is_some() => earlier,
            0..4 if self.formula.case.inputs.len() < MAX_MATRICES => {
                let [outer, inner, m, n] = self.formula.shape(ACC);
                let shape = operand_shape([outer, inner, m, if shape[3] == 1 { n } else { shape[3] }]);
                self.formula.matrix(self.spacing.input(any_dtype(), shape, &any_number))
            }
            _ => self.formula.number(any_number()),
        }
    }

    /// Stores the nodes that nothing reads, added up where there are too many, and perhaps some others.
    fn finish(mut self, softmax: bool) -> Formula {
        let accumulates = self.formula.case.accumulates();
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
        while stored.len() < room && one_in(3) {
            stored.push(pick(&self.results));
        }

        let whole = self.formula.shape(ACC);
        let latest =
            |wanted: &dyn Fn(Index) -> bool| self.results.iter().copied().rfind(|&id| wanted(self.formula.shape(id)));
        let (first, logits) = (latest(&|shape| shape == whole), latest(&|shape| shape[2] == whole[2] && shape[3] > 1));
        if softmax {
            stored.insert(0, self.formula.add(Op::Softmax, &[logits.unwrap_or(ACC)]));
        }
        if accumulates {
            self.formula.outputs.push((first.unwrap(), self.formula.case.d.clone()));
        }
        for id in stored {
            self.formula.outputs.push((id, Host::blank(any_dtype(), self.spacing.layout(self.formula.shape(id)))));
        }
        self.formula
    }
}
