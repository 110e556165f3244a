//! Plans [emulation](kernels::problem::ozaki): whether a product is emulated, and the *parts* that it then consists of.
//! Each part is a product of its own, whose kernel serves all sizes.

mod cost;
mod layout;
mod parts;
mod staging;

use kernels::problem::epilogue::Op;
use kernels::problem::ozaki::{MAX_DEPTH, Scheme};
use kernels::problem::{Chip, DType, Error, Evict, Plan, Precision, Product, Repack, Result, StoreKind};
use kernels::schedule::geometry::Geometry;
use kernels::tile::Spec;
use kernels::tile::needs::unworded;

pub(crate) use self::cost::Times;
use self::layout::Layout;
pub(crate) use self::parts::{Holder, Part, Role, Source};
use self::staging::Staged;
use super::kind::Kind;
use super::search::{Goal, Search};
use super::{feasibility, outlines};

/// The batch, M, N and K for which kernels are planned: those of small products, and all others.
const SAMPLES: [[usize; 4]; 2] = [[8, 64, 64, 256], [8, 4096, 4096, 4096]];
/// The largest M and N of a small product.
const SMALL: usize = 512;

/// All that the kernel of a part depends on, apart from the chip.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Recipe {
    kind: Kind,
    fixed: Plan,
    sample: [usize; 4],
}

/// An emulated product.
pub(crate) struct Emulation {
    pub scheme: Scheme,
    /// The parts in the order in which they run, each with its kernel.
    pub parts: Vec<(Part, Spec)>,
    pub workspace: usize,
    pub times: Times,
}

/// Finds the kernel for a recipe, perhaps in a cache.
pub(crate) type Kernels<'a> = &'a dyn Fn(&Recipe) -> Result<Spec>;

/// The moduli of `product`, if it is to be emulated.
pub(crate) fn scheme(product: &Product, chip: &Chip, plan: Plan) -> Result<Option<Scheme>> {
    let is_alone = product.a.dtype.part() == DType::F64 && chip.double_rate == 0.0;
    let is_due = plan.emulate.unwrap_or(is_alone || plan == Plan::default());
    let scheme = match obstacle(product, is_alone).filter(|_| is_due) {
        Some(what) if plan.emulate.is_some() => return Err(refusal(product, chip, format!("it {what}"))),
        None if is_due => Scheme::new(product.a.dtype, product.depth, is_alone),
        _ => return Ok(None),
    };
    let pays = || {
        let staged = Staged::new(product);
        Layout::new(&staged, scheme, chip, chip.max_workspace())
            .is_some_and(|it| Times::of(&it, chip).favour_emulation())
    };
    Ok((is_alone || plan.emulate.is_some() || pays()).then_some(scheme))
}

/// What keeps a product from being emulated.
fn obstacle(product: &Product, is_alone: bool) -> Option<&'static str> {
    let (dtype, method) = (product.a.dtype, product.method);
    let is_plain = || {
        product.graph.nodes.iter().all(|node| matches!(node.op, Op::Accumulator { .. } | Op::Complex))
            && matches!(product.outputs[..], [output] if output.dtype == dtype && !product.graph.gated)
    };
    Some(match () {
        _ if !matches!(dtype.part(), DType::F32 | DType::F64) || product.encodings() != [None; 2] || method.copies => {
            "is no product of dense f32, f64, c32 or c64"
        }
        _ if method.precision != Precision::Full => "asks for another precision",
        _ if product.invariant => "is batch-invariant",
        _ if method.ragged.is_some() || product.matrices().any(|matrix| matrix.indirection.is_indirect()) => {
            "has indices, pointers or groups"
        }
        _ if product.matrices().any(|matrix| matrix.alignment < matrix.dtype.bytes()) => "has a misaligned matrix",
        _ if product.depth > MAX_DEPTH => "has a K above 8,388,608",
        _ if product.shape.contains(&0) => "is empty",
        _ if is_alone && !is_plain() => "has an epilogue, which would need f64",
        _ => return None,
    })
}

fn refusal(product: &Product, chip: &Chip, reason: String) -> Error {
    Error::unsupported(reason).about(format_args!("{product} cannot be emulated on {}: ", chip.target))
}

impl Emulation {
    /// The parts of `product`, within a workspace of `budget` bytes. `plan` is about the GEMM of residues.
    pub fn new(
        product: &Product,
        scheme: Scheme,
        (chip, plan): (&Chip, Plan),
        budget: usize,
        kernels: Kernels<'_>,
    ) -> Result<Self> {
        let staged = Staged::new(product);
        let layout = Layout::new(&staged, scheme, chip, budget).ok_or_else(|| {
            let reason = format!("its smallest window needs more workspace than the limit of {budget} bytes: raise that, or multiply K in parts");
            refusal(product, chip, reason)
        })?;
        let sample = SAMPLES[usize::from(product.shape[2].max(product.shape[3]) > SMALL)];
        let with = |part: &Part, fixed: Plan| {
            let whole = Plan { split: Some(1), stream: Some(0), evict: Some(Evict::None), ..Plan::default() };
            let spec =
                kernels(&Recipe { kind: Kind::of(&part.product, chip), fixed: fixed.completed_by(whole), sample })?;
            let geometry = Geometry { product: &part.product, spec: &spec };
            let room = if matches!(part.role, Role::Native | Role::Finish) { layout.room() } else { 0 };
            let reason = match part.role {
                Role::Series => return Ok((spec, 0)),
                _ if geometry.workspace() > room => {
                    format!("a part needs {} bytes of workspace, but has {room}", geometry.workspace())
                }
                _ => match feasibility::check(geometry, chip) {
                    Ok(_) => return Ok((spec.clone(), geometry.workspace())),
                    Err(rejection) => rejection.reason,
                },
            };
            Err(refusal(product, chip, reason))
        };
        let in_place = Plan { repack: Some(Repack::None), ..Plan::default() };
        // With 2D block stores, the rounding of the bounds spills.
        let store = chip.capabilities.block_io.then_some(StoreKind::Direct);
        let kernel = |part: &Part| match part.role {
            Role::Series => with(part, Plan::default()),
            Role::Bounds => with(part, Plan { mma: plan.mma, copy: plan.copy, store, ..in_place }),
            Role::Residues => with(part, Plan { emulate: None, ..plan }.completed_by(in_place)),
            Role::Native => with(part, Plan::default()).or_else(|_| with(part, in_place)),
            Role::Finish => with(part, staging::plan(&part.product)),
        };

        let (mut parts, mut shared) = (Vec::new(), layout.window_bytes());
        for part in parts::all(&layout) {
            let (spec, workspace) = kernel(&part)?;
            shared = shared.max(workspace);
            parts.push((part, spec));
        }
        parts.iter_mut().flat_map(|(part, _)| &mut part.sources).for_each(|source| source.place_kept_after(shared));
        Ok(Self { scheme, parts, workspace: shared + layout.kept_bytes(), times: Times::of(&layout, chip) })
    }

    /// The first GEMM of residues, which stands for the whole product.
    pub fn main(&self) -> usize {
        self.parts.iter().position(|(part, _)| part.role == Role::Residues).expect("a product has a window")
    }

    pub fn plan(&self) -> Plan {
        Plan { emulate: Some(true), ..self.parts[self.main()].1.config.into() }
    }
}

impl Recipe {
    /// The kernel that is fastest on the sample, among those that suit the whole kind.
    pub fn kernel(&self, chip: &Chip) -> Result<Spec> {
        let (product, chip) =
            (self.kind.sample(self.sample), Chip { memory: u64::MAX, workspace_limit: usize::MAX, ..*chip });
        let like = Spec { ascending: false, ..self.kind.widen(outlines::first(&product, &chip, self.fixed)) };
        if product.method.series.is_some() {
            return Ok(like);
        }
        let best = unworded(|| Search { goal: Goal::Member(&like), ..Search::new(&product, &chip, self.fixed) }.best());
        let refusal =
            || super::refusal(&product, &chip, self.fixed, super::furthest_reason(&product, &chip, self.fixed));
        best.map(|best| best.spec).ok_or_else(refusal)
    }
}

/// Products of the kind of `product` that between them need every kernel that emulates it at some size.
pub(crate) fn examples(product: &Product, chip: &Chip) -> Vec<Product> {
    let sizes = [64, 8192].into_iter().flat_map(|side| (12..=16).map(move |power| [1, side, side, 1 << power]));
    let kinds = if obstacle(product, false).is_none() { Kind::at_any_size(product, chip) } else { Vec::new() };
    kinds.iter().flat_map(|kind| sizes.clone().map(|sizes| kind.sample(sizes))).collect()
}
