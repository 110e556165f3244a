//! What a plan's GEMM kernel needs of a chip, or why no such kernel exists.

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
