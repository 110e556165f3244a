//! Runs a formula twice, into poisoned outputs between canaries, and compares all their memory with the reference.

use std::fmt;

use anygemm::{DType, Element, Error, Expr, Gemm, Layout, Output, Plan, Rounding, View};
use testkit::case::CANARY;
use testkit::host::{Host, indices};
use testkit::typed::{Typed, Uploaded};
use testkit::with_memory;

use super::formula::{Formula, Id, Op};
use super::reference::span::{Span, format, round};
use crate::sites::Site;

#[derive(Clone)]
pub struct Trial {
    pub formula: Formula,
    /// Each result, and its output before the call.
    pub outputs: Vec<(Id, Typed)>,
    /// Whether the formula's C is the first output.
    pub accumulates: bool,
}

/// The complete plan, and all the memory of each output after the call.
pub struct Outcome {
    pub plan: Plan,
    pub memories: Vec<Vec<f32>>,
}

/// Why a trial did not pass.
#[derive(Debug)]
pub enum Failure {
    /// The planner's reason against the plan.
    Refused(String),
    Wrong(String),
}

/// Vectors go through the methods that are made for them.
fn leaf<T: Element>(view: View<'_, T>) -> Expr<'_> {
    match view.shape() {
        [.., _, 1] => view.t().per_row(),
        [.., 1, _] => view.per_column(),
        _ => view.into(),
    }
}

fn views(outputs: &mut [Uploaded]) -> Vec<Output<'_>> {
    outputs.iter_mut().map(|d| with_memory!(d, |memory, layout| memory.view_as_mut(*layout).unwrap().into())).collect()
}

impl Trial {
    pub fn new(formula: Formula) -> Self {
        Self { formula, outputs: Vec::new(), accumulates: false }
    }

    /// Adds a dense output.
    pub fn store(self, id: Id, dtype: DType) -> Self {
        let layout = Layout::from(self.formula.shape(id));
        self.store_as(id, dtype, layout)
    }

    /// Adds an output whose elements start as something that they must not become.
    pub fn store_as(mut self, id: Id, dtype: DType, layout: Layout) -> Self {
        let values = &self.formula.nodes[id].values;
        let poisoned = Host::new(layout, CANARY, |index| if values.at(index).is_nan() { CANARY } else { f32::NAN });
        self.outputs.push((id, Typed::new(dtype, poisoned)));
        self
    }

    pub fn run(&self, site: &Site, plan: &str) -> Result<Outcome, Failure> {
        let (formula, device) = (&self.formula, &site.device);
        let (a, b) = (formula.a.upload(device), formula.b.upload(device));
        let c = formula.addend.as_ref().map(|(beta, c)| (*beta, c.upload(device)));
        let matrices: Vec<_> = formula.matrices.iter().map(|matrix| matrix.upload(device)).collect();
        let leaves: Vec<_> = matrices.iter().map(|x| with_memory!(x, |x, at| leaf(x.view_as(*at).unwrap()))).collect();

        let gemm = with_memory!(&a, |a, left| {
            with_memory!(&b, |b, right| Gemm::new(a.view_as(*left).unwrap(), b.view_as(*right).unwrap()))
        });
        let gemm = match &c {
            None => gemm,
            Some((beta, _)) if self.accumulates => gemm.accumulate(*beta),
            Some((beta, c)) => with_memory!(c, |c, layout| gemm.plus(*beta, c.view_as(*layout).unwrap())),
        };
        let gemm = site.aim(gemm.alpha(formula.alpha), plan).epilogue(|acc| {
            let all = formula.expressions(&acc, &leaves);
            self.outputs.iter().map(|&(id, _)| all[id].clone()).collect::<Vec<_>>()
        });

        let fresh = || self.outputs.iter().map(|(_, before)| before.upload(device)).collect::<Vec<_>>();
        let (mut first, mut second) = (fresh(), fresh());
        let prepared = gemm.prepare_for(views(&mut first)).map_err(|error| match error {
            Error::Unsupported(reason) => Failure::Refused(reason.to_string()),
            error => Failure::Wrong(error.to_string()),
        })?;
        let plan = prepared.plan();
        let wrong = |fault: &dyn fmt::Display| Failure::Wrong(format!("{fault}\n  the plan is {plan}"));
        prepared.run(views(&mut first)).and_then(|()| gemm.run(views(&mut second))).map_err(|error| wrong(&error))?;
        let download = |outputs: &[Uploaded]| outputs.iter().map(Uploaded::download).collect::<Result<Vec<_>, _>>();
        let (memories, again) = (download(&first).map_err(|e| wrong(&e))?, download(&second).map_err(|e| wrong(&e))?);
        let same = memories.iter().flatten().zip(again.iter().flatten()).all(|(x, y)| x.to_bits() == y.to_bits());
        if same { Ok(Outcome { plan, memories }) } else { Err(wrong(&"a second run gives other bits")) }
    }

    /// What is wrong with each output.
    pub fn faults(&self, outcome: &Outcome) -> Vec<String> {
        let rescales = outcome.plan.to_string().contains("reduce=rescale");
        let mut faults = Vec::new();
        for ((id, Typed { dtype, host }), memory) in self.outputs.iter().zip(&outcome.memories) {
            let (node, [digits, least, _]) = (&self.formula.nodes[*id], format(*dtype));
            assert_eq!(host.shape, node.values.shape, "the output for x{id} has another shape");
            let (relative, absolute) = (2f64.powi(-digits), 2f64.powi(least - digits));
            let stored = |span: Span| {
                let span = if rescales && node.op == Op::Softmax { span.within(relative, absolute) } else { span };
                span.map(|x| round(x, *dtype, Rounding::NearestEven, false))
            };
            let mut around = memory.clone();
            let mut wrong = indices(host.shape).filter_map(|index| {
                let found = std::mem::replace(&mut around[host.position(index)], CANARY);
                let allowed = stored(node.values.at(index));
                (!allowed.holds(found.into())).then_some((index, found, allowed))
            });
            if let Some((index, found, allowed)) = wrong.next() {
                let (count, all) = (wrong.count() + 1, node.values.spans.len());
                faults.push(format!("x{id} has {count} of {all} wrong; {index:?} is {found:?}, not {allowed}"));
            }
            if let Some(position) = around.iter().position(|&value| value != CANARY) {
                faults.push(format!("the canary at {position} beside x{id} has become {:?}", around[position]));
            }
        }
        faults
    }

    pub fn check(&self, site: &Site, plan: &str) -> Result<Outcome, Failure> {
        let outcome = self.run(site, plan)?;
        match self.faults(&outcome).join("\n  ") {
            faults if faults.is_empty() => Ok(outcome),
            faults => Err(Failure::Wrong(format!("{faults}\n  the plan is {}", outcome.plan))),
        }
    }

    /// The plan must exist, and the results be right.
    #[track_caller]
    pub fn assert_right(&self, site: &Site, plan: &str) -> Outcome {
        match self.check(site, plan) {
            Ok(outcome) => outcome,
            Err(Failure::Refused(why) | Failure::Wrong(why)) => panic!("on {site} with [{plan}]: {why}\n{self}"),
        }
    }
}

impl fmt::Display for Trial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.formula)?;
        self.outputs.iter().try_for_each(|(id, output)| writeln!(f, "  x{id} goes to {output}"))?;
        f.write_str(if self.accumulates { "  C is the first output\n" } else { "" })
    }
}
