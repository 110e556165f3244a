//! The OpenCL backend. It prints OpenCL C, which a driver compiles or lowers to SPIR-V.

pub mod chips;
#[allow(dead_code)]
pub mod emulation;
mod printer;

pub use printer::print;

use super::backend::{Backend, Copier, Mma, Reduce};
use super::frame::Frame;
use super::needs::{Needs, Rejection, need};
use super::plan::{CopyKind, Fixup, MmaKind, StoreKind};
use super::portable::fma::Fma;
use super::portable::load::Load;
use super::portable::reduce::SharedReduce;
use super::portable::stage::SharedStage;
use super::spec::Spec;

pub struct OpenCl<'f>(pub &'f Frame<'f>);

impl Backend for OpenCl<'_> {
    type Stage = SharedStage;

    fn mma(&self) -> Box<dyn Mma<SharedStage> + '_> {
        Box::new(Fma(self.0.spec))
    }

    fn copy(&self) -> Box<dyn Copier<SharedStage> + '_> {
        Box::new(Load(self.0))
    }

    fn reduce(&self) -> Box<dyn Reduce + '_> {
        Box::new(SharedReduce(self.0))
    }
}

pub fn needs(spec: &Spec) -> Result<Needs, Rejection> {
    let config = spec.config;
    need!(Mechanism, config.mma == MmaKind::Fma, "OpenCL has no mma={}: use mma=fma", config.mma);
    need!(Mechanism, config.copy == CopyKind::Load, "OpenCL has no copy={}: use copy=load", config.copy);
    need!(Mechanism, config.store == StoreKind::Direct, "OpenCL has no store={}: use store=direct", config.store);
    need!(Mechanism, config.cluster == [1, 1], "OpenCL has no clusters: use cluster=1x1");
    need!(Mechanism, !config.overlap, "OpenCL kernels cannot overlap: use overlap=0");
    let (copy, registers) = (Load::needs(spec)?, Fma::needs(spec)?);
    let reduce = if spec.splits(Fixup::Last) { SharedReduce::shared_bytes(copy.threads) } else { 0 };
    Ok(Needs { shared_bytes: copy.shared_bytes + reduce, registers: copy.registers + registers, ..copy })
}
