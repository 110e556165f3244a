//! Every chip and every instruction of the backends, and the check that a plan's instructions exist on its chip.

use std::str::FromStr;

use crate::cuda::chips::Architecture;
use crate::problem::plan::Setting;
use crate::problem::{Chip, Config, CopyKind, Error, Grf, MmaKind, Plan, Product, Result, StoreKind, Target};
use crate::spirv::vulkan::{self, chips::Family};
use crate::tile::{CopyDescriptor, MmaDescriptor, MmaInstruction, Rejection, Requirements, Spec, need};
use crate::{cuda, portable, spirv};
use std::sync::LazyLock;

/// A common card with the chip `target`, to plan for where there is no device.
pub fn typical(target: Target) -> Chip {
    let chip = Architecture::of(target).map(Architecture::chip).or_else(|| spirv::chips::typical(target));
    chip.or_else(|| Family::find(target).map(Family::chip)).expect("every target has a row in a backend's table")
}

/// The MMA instructions, the fastest first.
pub fn mmas() -> impl Iterator<Item = &'static dyn MmaDescriptor> + Clone {
    fn of<Stage>(
        all: &'static [&dyn MmaInstruction<Stage>],
    ) -> impl Iterator<Item = &'static dyn MmaDescriptor> + Clone {
        all.iter().map(|&mma| mma as &dyn MmaDescriptor)
    }
    of(cuda::MMAS).chain(of(spirv::MMAS)).chain(of(vulkan::MMAS)).chain(of(portable::MMAS))
}

/// The copies that `target` has, the fastest first.
pub fn copies(target: Target) -> impl Iterator<Item = &'static CopyDescriptor> + Clone {
    all_copies().filter(move |copy| (copy.exists)(target))
}

fn all_copies() -> impl Iterator<Item = &'static CopyDescriptor> + Clone {
    cuda::COPIES.iter().chain(spirv::COPIES).copied().chain([&portable::load::COPY])
}

pub fn mma(kind: MmaKind) -> &'static dyn MmaDescriptor {
    mmas().find(|mma| mma.kind() == kind).expect("only a descriptor makes a kind")
}

pub fn copy(kind: CopyKind) -> &'static CopyDescriptor {
    all_copies().find(|copy| copy.kind == kind).expect("every kind has a descriptor")
}

/// The bit of a route, an MMA instruction with a copy, in [`Chip::distrusted`].
pub fn route_bit(mma: MmaKind, copy: CopyKind) -> u64 {
    1 << (mmas().take_while(|other| other.kind() != mma).count() * CopyKind::ALL.len() + copy as usize)
}

pub fn is_trusted(mma: MmaKind, copy: CopyKind, chip: &Chip) -> bool {
    chip.distrusted == 0 || chip.distrusted & route_bit(mma, copy) == 0
}

/// Whether any copy of `chip` that can feed `mma` is trusted to.
pub fn has_trusted_copy(mma: &dyn MmaDescriptor, chip: &Chip) -> bool {
    copies(chip.target).any(|copy| mma.reads(copy) && is_trusted(mma.kind(), copy.kind, chip))
}

/// The spec of `product` under `config`. It shares the epilogue of `like`, a spec of the same product, if given.
pub fn spec(product: &Product, chip: &Chip, config: Config, like: Option<&Spec>) -> Spec {
    Spec::new(product, chip, config, (mma(config.mma), copy(config.copy)), like)
}

/// Whether the target has the plan's instructions and mechanisms, and whether those go together.
pub fn check(spec: &Spec) -> Result<(), Rejection> {
    // The planner asks many thousand times.
    static CHIPS: LazyLock<Vec<Chip>> = LazyLock::new(|| Target::ALL.iter().copied().map(typical).collect());
    let Config { mma, copy, store, cluster, overlap, grf, .. } = spec.config;
    let (target, dtype) = (spec.target, spec.inputs[0].dtype);
    // An older PTX changes the form in which an instruction takes a type, and never whether it does.
    let chip = Chip { capabilities: spec.capabilities, ..CHIPS[target as usize] };
    let takes = |mma| Requirements::of(mma, &chip, dtype, spec.method.precision).is_some();
    let either = |names: Vec<String>| names.join(" or ");
    need!(
        Mechanism,
        takes(spec.mma),
        "mma={mma} does not take {dtype} on {target}: use mma={}",
        either(mmas().filter(|&mma| takes(mma)).map(|mma| mma.kind().to_string()).collect())
    );
    let readable =
        || either(copies(target).filter(|copy| spec.mma.reads(copy)).map(|copy| copy.kind.to_string()).collect());
    need!(Mechanism, (spec.copy.exists)(target), "{target} has no copy={copy}: use copy={}", readable());
    need!(Mechanism, spec.mma.reads(spec.copy), "mma={mma} needs copy={}, not copy={copy}", readable());
    let has_store = |copy: &CopyDescriptor| copy.bulk_store == Some(store);
    match store {
        StoreKind::Direct => {}
        StoreKind::Shared if spec.capabilities.staged_stores => {}
        _ => match copies(target).find(|copy| has_store(copy)) {
            Some(owner) => {
                need!(Mechanism, has_store(spec.copy), "store={store} needs copy={}: use store=direct", owner.kind)
            }
            None => need!(Mechanism, false, "{target} has no store={store}: use store=direct"),
        },
    }
    need!(
        Mechanism,
        cluster == [1, 1] || spec.copy.multicasts,
        "copy={copy} on {target} has no clusters: use cluster=1x1"
    );
    need!(
        Mechanism,
        !overlap || spec.capabilities.dependent_launch,
        "kernels on {target} cannot overlap: use overlap=0"
    );
    need!(
        Mechanism,
        grf == Grf::Normal || spec.capabilities.large_grf,
        "{target} has no large-GRF mode: use grf=normal"
    );
    Ok(())
}

/// A plan can name only the instructions that are registered, so it is read here.
impl Setting for MmaKind {
    fn expected() -> String {
        format!("one of {}", mmas().map(|mma| mma.kind().to_string()).collect::<Vec<_>>().join(", "))
    }

    fn read(text: &str) -> Option<Self> {
        mmas().map(|mma| mma.kind()).find(|kind| kind.0 == text)
    }

    fn write(self) -> String {
        self.to_string()
    }
}

impl FromStr for Plan {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::read(text).map_err(Error::invalid)
    }
}
