//! The harness: a call as plain data, with what each of its outputs must hold. Inputs lie in poison, outputs start as
//! poison between canaries, and afterwards all of their memory is judged.

use std::fmt::{self, Display};
use std::sync::Arc;

use anygemm::{DType, Device, Element, Expr, Layout, Plan, Precision, Target, Triangle};

use super::answer::{Allowed, Answer};
use super::host::{Float, Host, Index, Number};
use super::indices::Groups;
use super::plans::kernel_plans;
use super::reference::Then;

/// Makes the results of `acc` and the case's inputs.
type Epilogue = dyn for<'a> Fn(Expr<'a>, &[Expr<'a>]) -> Vec<Expr<'a>> + Send + Sync;

#[derive(Clone)]
pub struct Case {
    pub a: Host,
    pub b: Host,
    /// Without a C, beta multiplies what D holds.
    pub c: Option<Host>,
    /// The output before the call, unless `answers` state the outputs.
    pub d: Host,
    pub alpha: Number,
    pub beta: Number,
    pub precision: Precision,
    pub triangle: Option<Triangle>,
    pub plan: Plan,
    pub target: Option<Target>,
    pub groups: Option<Groups>,
    /// Whether the groups divide K in place of the rows.
    pub along_k: bool,
    /// The layouts of each problem's A, B and D, if the matrices are the memories of a list.
    pub list: Option<Vec<[Layout; 3]>>,
    /// The matrices that `epilogue` reads. Without one, they are added to the product, and `then` follows.
    pub inputs: Vec<Host>,
    pub epilogue: Option<Arc<Epilogue>>,
    pub then: Then,
    /// Whether the call has the setter of this name.
    pub padding: bool,
    pub unique_indices: bool,
    pub batch_invariant: bool,
    /// Whether the call is prepared and then run twice, which must give the same bits.
    pub twice: bool,
    pub answers: Vec<Answer>,
}

/// What a call left in each output, and its complete plan if it was made [twice](Case::twice).
pub struct Outcome {
    pub plan: Plan,
    pub outputs: Vec<Host>,
}

impl Case {
    /// D = A·B.
    pub fn writing(a: Host, b: Host, d: Host) -> Self {
        Self {
            a,
            b,
            c: None,
            d: d.guarded(),
            alpha: 1.0.into(),
            beta: 0.0.into(),
            precision: Precision::Full,
            triangle: None,
            plan: Plan::default(),
            target: None,
            groups: None,
            along_k: false,
            list: None,
            inputs: Vec::new(),
            epilogue: None,
            then: Then::Store,
            padding: false,
            unique_indices: false,
            batch_invariant: false,
            twice: false,
            answers: Vec::new(),
        }
    }

    /// The same with a blank D of f32.
    pub fn of(a: Host, b: Host, d: impl Into<Layout>) -> Self {
        Self::writing(a, b, Host::blank(DType::F32, d))
    }

    /// The same on small integers.
    pub fn new(a: impl Into<Layout>, b: impl Into<Layout>, d: impl Into<Layout>) -> Self {
        Self::of(Host::integers(a, 1), Host::integers(b, 2), d)
    }

    /// The same with dense row-major matrices, and a seed for their contents.
    pub fn dense([m, n, k]: [usize; 3], seed: u64) -> Self {
        Self::of(Host::integers([m, k], 2 * seed + 1), Host::integers([k, n], 2 * seed + 2), [m, n])
    }

    /// A·B, with outputs that have yet to be [given](Self::gives).
    pub fn operands(a: Host, b: Host) -> Self {
        Self::of(a, b, [0])
    }

    /// The same with [exact](Host::exact) K-major operands, which every instruction reads as they are.
    pub fn exact([a, b]: [DType; 2], [m, n, k]: [usize; 3]) -> Self {
        Self::operands(Host::exact(a, [m, k], 1), Host::exact(b, Layout::from([n, k]).t(), 2))
    }

    /// The same with one value in each operand.
    pub fn filled([a, b]: [DType; 2], [m, n, k]: [usize; 3], values: [Number; 2]) -> Self {
        Self::operands(Host::new(a, [m, k], |_| values[0]), Host::new(b, Layout::from([n, k]).t(), |_| values[1]))
    }

    pub fn alpha(self, alpha: impl Into<Number>) -> Self {
        Self { alpha: alpha.into(), ..self }
    }

    pub fn plus(self, beta: impl Into<Number>, c: Host) -> Self {
        Self { beta: beta.into(), c: Some(c), ..self }
    }

    /// Adds `beta` times what D holds.
    pub fn beta(self, beta: impl Into<Number>) -> Self {
        Self { beta: beta.into(), c: None, ..self }
    }

    /// The same with this D.
    pub fn onto(self, beta: impl Into<Number>, d: Host) -> Self {
        Self { d: d.guarded(), ..self.beta(beta) }
    }

    /// The same with small integers in D.
    pub fn accumulate(self, beta: f64) -> Self {
        let d = Host::integers(self.d.layout, 3);
        self.onto(beta, d)
    }

    pub fn precision(self, precision: Precision) -> Self {
        Self { precision, ..self }
    }

    /// The same call for a triangle alone. It must be stated last, since it edits the answers.
    pub fn triangle(self, triangle: Triangle) -> Self {
        let mut case = Self { triangle: Some(triangle), ..self.solved() };
        for answer in &mut case.answers {
            for at @ [outer, inner, row, column] in answer.before.indices() {
                let image =
                    (triangle == Triangle::Mirrored).then(|| answer.value([outer, inner, column, row])).flatten();
                match (triangle, image) {
                    (_, Some(own)) if row == column => answer.allow(at, Allowed::Near(own.re.into(), 0.0)),
                    (_, Some(image)) if row < column => answer.allow(at, Allowed::Near(image.conj(), 0.0)),
                    _ if !triangle.touches([row, column], [1, 1]) => answer.allow(at, Allowed::Untouched),
                    _ => {}
                }
            }
        }
        case
    }

    pub fn plan(self, plan: &str) -> Self {
        Self { plan: plan.parse().unwrap(), ..self }
    }

    pub fn conjugate(mut self, conjugated: [bool; 2]) -> Self {
        [self.a.route.conjugated, self.b.route.conjugated] = conjugated;
        self
    }

    /// Zeroes two of each four neighbours along K in A (0) or B (1), in each of the six ways, and compresses it.
    pub fn sparse(mut self, input: usize) -> Self {
        const DROPPED: [[usize; 2]; 6] = [[0, 1], [0, 2], [0, 3], [1, 2], [1, 3], [2, 3]];
        let operand = if input == 0 { &mut self.a } else { &mut self.b };
        for at in operand.indices() {
            let (line, k) = (at[1] * 1009 + at[2 + input], at[3 - input]);
            if DROPPED[fastrand::Rng::with_seed((line * 4099 + k / 4) as u64).usize(..6)].contains(&(k % 4)) {
                operand.set(at, 0.0);
            }
        }
        operand.route.sparse = Some(input);
        self
    }

    pub fn groups_along_k(self, groups: Groups) -> Self {
        Self { along_k: true, ..self.groups(groups) }
    }

    pub fn groups(self, groups: Groups) -> Self {
        Self { groups: Some(groups), ..self }
    }

    pub fn unique(self) -> Self {
        Self { unique_indices: true, ..self }
    }

    /// Adds f32 integers.
    pub fn bias(self, layout: impl Into<Layout>) -> Self {
        Self { inputs: vec![Host::integers(layout, 7)], ..self }
    }

    pub fn then(self, then: Then) -> Self {
        Self { then, ..self }
    }

    pub fn epilogue(
        self,
        inputs: &[Host],
        build: impl for<'a> Fn(Expr<'a>, &[Expr<'a>]) -> Vec<Expr<'a>> + Send + Sync + 'static,
    ) -> Self {
        Self { inputs: inputs.to_vec(), epilogue: Some(Arc::new(build)), ..self }
    }

    /// The next output must be `after`, with each part of each element within its `slack`.
    pub fn gives_about(mut self, after: Host, slack: impl Fn(Index) -> f64) -> Self {
        let before = Host::blank(after.dtype, after.layout);
        self.answers.push(Answer::new(before, &|at| Allowed::Near(after.get(at), slack(at))));
        self
    }

    pub fn gives(self, after: Host) -> Self {
        self.gives_about(after, |_| 0.0)
    }

    /// The next output must be `value` of each element of the product, rounded once.
    pub fn gives_each(self, dtype: DType, value: impl Fn(Number, Index) -> Number) -> Self {
        let product = self.product();
        self.gives(Host::new(dtype, product.layout, |at| value(product.get(at), at)))
    }

    pub fn gives_product(self, dtype: DType) -> Self {
        self.gives_each(dtype, |acc, _| acc)
    }

    /// The product, within (u + K·ε)·Σ|a||b|.
    pub fn gives_product_within(self, dtype: DType, u: f64) -> Self {
        let epsilon = if dtype.part() == DType::F64 { f64::EPSILON } else { f32::EPSILON.into() };
        let (product, sizes, bound) = (self.product(), self.magnitudes(), u + self.a.shape[3] as f64 * epsilon);
        self.gives_about(product.to(dtype), |at| bound * sizes.get(at).re)
    }

    /// What is wrong with the first output that is wrong.
    pub fn fault(&self, outcome: &Outcome) -> Option<String> {
        assert!(!self.answers.is_empty(), "the case states no answer");
        let mut outputs = self.answers.iter().zip(&outcome.outputs).enumerate();
        outputs.find_map(|(number, (answer, found))| Some(format!("output {number} {}", answer.fault(found)?)))
    }

    /// The same case with operands of type `input`, and a C and D of type `output`.
    pub fn typed(&self, input: DType, output: DType) -> Self {
        let (c, d) = (self.c.as_ref().map(|c| c.to(output)), self.d.to(output));
        Self { a: self.a.to(input), b: self.b.to(input), c, d, ..self.clone() }
    }

    fn call_or_panic(&self, device: &Device, plan: Plan) -> Outcome {
        self.call(device, self.target, plan)
            .unwrap_or_else(|error| panic!("on {device} with [{plan}]: {error}\n{self}"))
    }

    /// D after a call with operands of type `T`, and a C and D of type `D`.
    pub fn run<T: Element, D: Element>(&self, device: &Device) -> Host {
        self.typed(T::DTYPE, D::DTYPE).call_or_panic(device, self.plan).outputs.remove(0)
    }

    /// Checks that call on each device, with each of its kernels unless the case has a plan of its own.
    #[track_caller]
    pub fn check<T: Element, D: Element>(&self, devices: &[Device]) {
        self.typed(T::DTYPE, D::DTYPE).solved().check_kernels(devices);
    }

    #[track_caller]
    fn check_kernels(&self, devices: &[Device]) {
        // TMA cannot describe an empty matrix, so there is no wgmma kernel for a K of 0.
        let exists = |plan: &&&str| self.a.shape[3] > 0 || !plan.contains("wgmma");
        for device in devices {
            let kernels = kernel_plans(device, self.a.dtype).iter().filter(exists).map(|plan| plan.parse().unwrap());
            for plan in if self.plan == Plan::default() { kernels.collect() } else { vec![self.plan] } {
                if let Some(fault) = self.fault(&self.call_or_panic(device, plan)) {
                    panic!("on {device} with [{plan}]: {fault}\n{self}");
                }
            }
        }
    }
}

impl Display for Case {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { a, b, alpha, beta, precision, then, .. } = self;
        writeln!(f, "  A is {a}\n  B is {b}\n  alpha is {alpha}, beta {beta}; {precision:?}, then {then:?}")?;
        self.c.iter().try_for_each(|c| writeln!(f, "  C is {c}"))?;
        self.groups.iter().try_for_each(|groups| writeln!(f, "  the groups are {groups:?}"))?;
        self.list.iter().flatten().take(8).try_for_each(|problem| writeln!(f, "  a problem is {problem:?}"))?;
        self.inputs.iter().enumerate().try_for_each(|(number, x)| writeln!(f, "  input {number} is {x}"))?;
        self.outputs().iter().enumerate().try_for_each(|(number, d)| writeln!(f, "  output {number} is {d}"))
    }
}

/// Asserts that the values are equal, or NaN in the same places, and names the first that is not.
#[track_caller]
pub fn assert_same<T: Float>(found: &[T], expected: &[T], context: impl Display) {
    assert_eq!(found.len(), expected.len(), "{context}: the lengths differ");
    let is_nan = |value: T| value.into().is_nan();
    let mut wrong = (0..found.len()).filter(|&i| found[i] != expected[i] && !(is_nan(found[i]) && is_nan(expected[i])));
    if let Some(first) = wrong.next() {
        let (count, found, expected) = (wrong.count() + 1, found[first], expected[first]);
        panic!("{context}: {count} wrong elements; the first, at {first}, is {found:?} but should be {expected:?}");
    }
}
