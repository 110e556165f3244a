//! What a plan's GEMM kernel needs of a chip, or why no such kernel exists; and the rules that primitives share.

use std::cell::Cell;

use super::descriptor::CopyDescriptor;
use super::gate::Gate;
use super::spec::Spec;
use crate::problem::{Chip, Config, Evict, Fixup, Form, MAX_BLOCKS_PER_SM, REGISTER_STEP, Slot, StoreKind};

/// The resources of one block.
#[derive(Clone, Copy, Debug)]
pub struct Needs {
    pub threads: u32,
    /// An upper bound on the block's shared memory.
    pub shared_bytes: u32,
    /// The shared memory that one more stage would add.
    pub stage_bytes: u32,
    /// An estimate of each thread's registers.
    pub registers: u32,
}

impl Needs {
    /// How many such blocks one SM of `chip` holds at once.
    pub fn blocks_per_sm(self, chip: &Chip) -> u32 {
        let by_shared = chip.shared_per_sm / (self.shared_bytes + chip.reserved_shared).max(1);
        let by_registers = chip.registers_per_sm / (self.threads * self.registers.next_multiple_of(REGISTER_STEP));
        by_shared.min(by_registers).min(MAX_BLOCKS_PER_SM).min(chip.threads_per_sm / self.threads).max(1)
    }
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
    /// Why the plan was dropped. It is empty within [`unworded`].
    pub reason: String,
}

thread_local!(static WORDED: Cell<bool> = const { Cell::new(true) });

/// Runs `judge` with rejections that give no reason. Wording one costs more than finding it.
pub fn unworded<T>(judge: impl FnOnce() -> T) -> T {
    struct Restore(bool);
    impl Drop for Restore {
        fn drop(&mut self) {
            WORDED.set(self.0);
        }
    }
    let _restore = Restore(WORDED.replace(false));
    judge()
}

impl Rejection {
    pub fn new(hurdle: Hurdle, word: impl FnOnce() -> String) -> Self {
        Self { hurdle, reason: if WORDED.get() { word() } else { String::new() } }
    }
}

/// Returns a [`Rejection`] with a formatted reason unless the condition holds.
#[macro_export]
macro_rules! need {
    ($hurdle:ident, $condition:expr, $($reason:tt)+) => {
        if !$condition {
            let hurdle = $crate::tile::needs::Hurdle::$hurdle;
            return Err($crate::tile::needs::Rejection::new(hurdle, || format!($($reason)+)));
        }
    };
}
pub use need;

/// Checks the plan fields that only some copies take, on any target.
pub fn copy_fields(spec: &Spec) -> Result<(), Rejection> {
    let Config { copy, coalesce, teams, persistent, cluster, evict, defer, .. } = spec.config;
    let CopyDescriptor { has_producer, is_by_threads, multicasts, hints_eviction, .. } = *spec.copy;
    need!(
        Mechanism,
        coalesce || is_by_threads,
        "coalesce=0 orders the copies that threads make, but no thread makes those of copy={copy}: use copy=load"
    );
    need!(Mechanism, teams <= 1 || !has_producer || persistent, "teams={teams} with copy={copy} needs persistent=1");
    need!(
        Mechanism,
        !spec.splits(Fixup::Cluster) || (multicasts && cluster == [1, 1] && !persistent),
        "fixup=cluster needs copy=tma, cluster=1x1 and persistent=0"
    );
    need!(
        Operands,
        !defer || spec.mma.prefix_step(spec).is_none(),
        "the K loop has a form for each end of a group: use defer=0"
    );
    need!(Mechanism, evict == Evict::None || hints_eviction, "evict={evict} needs copy=tma: use evict=none");
    need!(Mechanism, !defer || has_producer, "defer=1 needs copy=tma: use defer=0");
    Ok(())
}

/// Checks that each warp's part of the tile is a whole number of the instruction's `block`s.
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

/// Checks that a thread whose rows and columns repeat with these `periods` gets both columns of its gated pairs.
pub fn whole_pairs(spec: &Spec, periods: [u32; 2]) -> Result<(), Rejection> {
    (0..2).try_for_each(|side| Gate::of(spec, side).needs(periods[side], "the instruction"))
}

/// Whether an output's lines run along the kernel's M.
pub fn is_crosswise(spec: &Spec, form: Form) -> bool {
    form.inner == usize::from(spec.config.swap)
}

/// The outputs that a store of whole boxes or blocks can write: those that keep its rules, and are not crosswise.
/// A staged TMA store can also take crosswise outputs, by transposing a tensor-core instruction's 16-bit elements.
pub fn bulk_outputs(spec: &Spec, keeps_rules: fn(Form) -> bool) -> impl Iterator<Item = Slot> {
    let transposes = spec.config.store == StoreKind::Tma && !spec.mma.is_scalar();
    let suits = move |&(_, form): &(usize, Form)| {
        keeps_rules(form) && (!is_crosswise(spec, form) || (transposes && form.dtype.bytes() == 2))
    };
    spec.epilogue.whole_outputs().filter(suits).map(|(output, _)| Slot::Output(output))
}

/// Checks that a store of whole boxes or blocks has one of the [`bulk_outputs`]. The others go from registers.
pub fn bulk_store(spec: &Spec, keeps_rules: fn(Form) -> bool, rules: &str) -> Result<(), Rejection> {
    let Config { store, swap, .. } = spec.config;
    need!(Mechanism, !spec.splits(Fixup::Pass), "with fixup=pass the second kernel writes D: use store=direct");
    need!(
        Operands,
        spec.method.ragged.is_none() || store == StoreKind::Shared || (store == StoreKind::Tma && spec.is_grouped()),
        "store={store} would write past the end of a group or a problem: use store=direct"
    );
    let suits = spec.epilogue.whole_outputs().any(|(_, form)| keeps_rules(form));
    need!(Operands, suits, "store={store} needs D {rules}: use store=direct");
    need!(
        Operands,
        bulk_outputs(spec, keeps_rules).next().is_some(),
        "with swap={}, store={store} needs D {}-major: use store=direct",
        u32::from(swap),
        if swap { "column" } else { "row" }
    );
    Ok(())
}
