//! What a plan's GEMM kernel needs of a chip, or why no such kernel exists; and the rules that primitives share.

use super::plan::{Config, Fixup};
use super::spec::Spec;

/// The resources of one block.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub threads: u32,
    /// An upper bound.
    pub shared_bytes: u32,
    /// What one more stage would add to that.
    pub stage_bytes: u32,
    /// An estimate, for each thread.
    pub registers: u32,
}

/// How far a plan got before it was dropped. Among many dropped plans, the one that got furthest explains best.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Hurdle {
    /// The target lacks the mechanism, or two fields exclude each other.
    Mechanism,
    /// An operand does not suit the plan.
    Operands,
    /// The tile does not divide as the primitives need.
    Shape,
    /// The kernel exists, but the chip or a limit is too small for it.
    Resources,
}

#[derive(Clone, Debug)]
pub struct Rejection {
    pub hurdle: Hurdle,
    pub reason: String,
}

/// Returns a [`Rejection`] with a formatted reason unless the condition holds.
macro_rules! need {
    ($hurdle:ident, $condition:expr, $($reason:tt)+) => {
        if !$condition {
            let hurdle = $crate::kernels::needs::Hurdle::$hurdle;
            return Err($crate::kernels::needs::Rejection { hurdle, reason: format!($($reason)+) });
        }
    };
}
pub(crate) use need;

/// Each warp's part of the tile must be whole `blocks` of the instruction.
pub fn whole_blocks(spec: &Spec, block: [u32; 3]) -> Result<(), Rejection> {
    let Config { mma, tile: [m, n, k], warps: [down, across], .. } = spec.config;
    let [rows, columns, depth] = [down * block[0], across * block[1], block[2]];
    need!(
        Shape,
        m % rows == 0 && n % columns == 0 && k % depth == 0,
        "with mma={mma} and warps={down}x{across}, tile={m}x{n}x{k} must be a multiple of {rows}x{columns}x{depth}"
    );
    Ok(())
}

/// A store of whole boxes or blocks writes lines that run along the kernel's N, if they keep its `rules`.
pub fn bulk_store(spec: &Spec, keeps_rules: bool, rules: &str) -> Result<(), Rejection> {
    let Config { store, swap, .. } = spec.config;
    need!(Mechanism, !spec.splits(Fixup::Pass), "with fixup=pass the second kernel writes D: use store=direct");
    need!(
        Operands,
        keeps_rules && spec.d.inner == usize::from(!swap),
        "with swap={}, store={store} needs D {}-major and {rules}: use store=direct",
        u32::from(swap),
        if swap { "column" } else { "row" }
    );
    Ok(())
}
