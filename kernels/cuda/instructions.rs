//! Names for the PTX instructions that several primitives share: warp, block, cluster and grid synchronisation.

use crate::ir::text::list;
use crate::ir::{self, Scope, Type, Value};
use crate::tile::Team;

/// The widest swizzle repeats after this many bytes, and the hardware applies it to addresses.
pub const STAGE_ALIGNMENT: u32 = 1024;
pub const TENSOR_MAP_ALIGNMENT: u32 = 64;
/// The threads that issue one wgmma together.
pub const WARPGROUP: u32 = 128;

/// Records an instruction whose first operand is a new register.
pub fn produce(ty: Type, opcode: &str, operands: impl std::fmt::Display) -> Value {
    let result = ir::declare(ty);
    ir::intrinsic(format!("{opcode} {result}, {operands}"));
    result
}

/// Lane 0's value. It also tells the assembler that the result is the same in all lanes, which lets descriptors and
/// coordinates live in uniform registers.
pub fn from_first_lane(value: Value) -> Value {
    let result = produce(value.ty, "shfl.sync.idx.b32", format_args!("{value}, 0, 31, -1"));
    ir::model(|| ir::assign(result, value)); // where the lanes agree, as they do on a warp's index
    result
}

/// The word of the lane whose index differs in the bits of `mask`.
pub fn from_other_lane(word: Value, mask: u32) -> Value {
    produce(Type::U32, "shfl.sync.bfly.b32", format_args!("{word}, {mask}, 31, -1"))
}

/// True in one lane of a converged warp, and always in the same one.
pub fn elect_one() -> Value {
    let elected = ir::declare(Type::Bool);
    ir::intrinsic(format!("elect.sync _|{elected}, -1"));
    elected
}

pub fn sync_warp() {
    ir::intrinsic("bar.warp.sync -1");
}

/// A barrier for a team that is not the whole block, which uses barrier 0.
pub fn sync_team(team: &Team, _: Scope) {
    ir::intrinsic(format!("bar.sync {}, {}", team.index + 1, team.size));
}

pub fn sync_cluster() {
    ir::intrinsic("barrier.cluster.arrive.relaxed.aligned");
    ir::intrinsic("barrier.cluster.wait.aligned");
}

/// Programmatic dependent launch: waits until the kernel before this one has finished, then lets the next one start its
/// set-up. With `overlap=1`, every global access but a prefetch comes after this.
pub fn await_previous_kernel() {
    ir::intrinsic("griddepcontrol.wait");
    ir::intrinsic("griddepcontrol.launch_dependents");
}

/// Waits for all of this thread's asynchronous copies.
pub fn await_copies() {
    ir::intrinsic("cp.async.wait_all");
}

/// Hands a warpgroup's registers back until it has `count` for each thread.
pub fn shrink_registers(count: u32) {
    ir::intrinsic(format!("setmaxnreg.dec.sync.aligned.u32 {count}"));
}

pub fn grow_registers(count: u32) {
    ir::intrinsic(format!("setmaxnreg.inc.sync.aligned.u32 {count}"));
}

/// A barrier in shared memory that counts arrivals and bytes. Each time both are complete, its phase flips.
#[derive(Clone, Copy)]
pub struct Mbarrier(pub Value);

impl Mbarrier {
    pub const BYTES: u32 = 8;

    pub fn init(self, arrivals: impl Into<Value>) {
        ir::intrinsic(format!("mbarrier.init.shared::cta.b64 [{}], {}", self.0, arrivals.into()));
    }

    /// Makes the barriers that this thread initialised visible to the cluster and to TMA.
    pub fn publish() {
        ir::intrinsic("fence.mbarrier_init.release.cluster");
    }

    /// Waits until the phase of this parity is over. A new barrier counts phase 1 as over.
    pub fn wait(self, phase: Value) {
        ir::repeat(|| {
            !produce(Type::Bool, "mbarrier.try_wait.parity.shared::cta.b64", format_args!("[{}], {phase}", self.0))
        });
    }

    /// Arrives, and announces `bytes` that copies will bring.
    pub fn expect(self, bytes: impl Into<Value>) {
        ir::intrinsic(format!("mbarrier.arrive.expect_tx.shared::cta.b64 _, [{}], {}", self.0, bytes.into()));
    }

    pub fn arrive(self, guard: Value) {
        ir::intrinsic(format!("@{guard} mbarrier.arrive.shared::cta.b64 _, [{}]", self.0));
    }

    /// Arrives when the asynchronous copies that this thread has started are done.
    pub fn arrive_after_copies(self) {
        ir::intrinsic(format!("cp.async.mbarrier.arrive.noinc.shared::cta.b64 [{}]", self.0));
    }

    /// Arrives at the same barrier in another block of the cluster.
    pub fn arrive_in(self, rank: Value, guard: Value) {
        ir::intrinsic(format!("@{guard} mbarrier.arrive.shared::cluster.b64 _, [{}]", in_block(rank, self.0)));
    }

    /// Stores one, two or four words in another block of the cluster, and counts their bytes at the same barrier there.
    pub fn send(self, rank: Value, to: Value, words: &[Value]) {
        let (to, barrier) = (in_block(rank, to), in_block(rank, self.0));
        let (ty, values) = match words {
            [word] => ("b32".into(), word.to_string()),
            _ => (format!("v{}.b32", words.len()), format!("{{{}}}", list(words))),
        };
        ir::intrinsic(format!(
            "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.{ty} [{to}], {values}, [{barrier}]"
        ));
    }
}

/// The same address in the shared memory of another block of the cluster.
fn in_block(rank: Value, address: Value) -> Value {
    produce(Type::Shared, "mapa.shared::cluster.u32", format_args!("{address}, {rank}"))
}
