//! For tests: kernels that use one primitive alone, and kernels with a planted fault. A probe takes the place of the
//! GEMM in the calls that a thread makes inside [`with`], and so runs on any device through the ordinary runtime.

use std::any::Any;
use std::cell::Cell;
use std::sync::atomic::Ordering;

use crate::cuda::fence_shared;
use crate::ir::{self, Type, Value};
use crate::portable::stage::{SharedStage, StageRing};
use crate::problem::Slot;
use crate::schedule::{self, Tiles};
use crate::spirv;
use crate::tile::{Backend, Fragment, Frame, Team, Tensor, WARP};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Probe {
    /// D = A·B for one tile and one step, from a stage that plain loads and stores fill.
    Mma,
    /// D = the tiles of A as the copy delivers them to shared memory, zeros and all.
    Copy,
    /// Each member's element of D = the sum over the team of its elements of A. D is one row.
    Reduce,
    /// The GEMM, with the first text replaced by the second.
    Fault(&'static str, &'static str),
}

thread_local! {
    static CURRENT: Cell<Option<Probe>> = const { Cell::new(None) };
    static NEXT_FAULT: Cell<Option<[&'static str; 2]>> = const { Cell::new(None) };
}

/// Runs `calls` with `probe`. Devices cache kernels, so no other call may have the same problem and plan.
pub fn with<T>(probe: Probe, calls: impl FnOnce() -> T) -> T {
    CURRENT.set(Some(probe));
    let result = calls();
    CURRENT.set(None);
    result
}

/// Runs `calls`, with `sound` replaced by `faulty` in the first program that they generate.
pub fn once<T>(sound: &'static str, faulty: &'static str, calls: impl FnOnce() -> T) -> T {
    NEXT_FAULT.set(Some([sound, faulty]));
    calls()
}

/// Switches the guard of emulated products off, in all kernels that this process generates from now on.
pub fn remove_guard() {
    schedule::ozaki::IS_UNGUARDED.store(true, Ordering::Relaxed);
}

pub fn current() -> Option<Probe> {
    CURRENT.get()
}

pub fn plant(text: String) -> String {
    let [sound, faulty] = match (NEXT_FAULT.take(), current()) {
        (Some(fault), _) => fault,
        (_, Some(Probe::Fault(sound, faulty))) => [sound, faulty],
        _ => return text,
    };
    assert!(text.contains(sound), "the kernel has no {sound:?} to spoil");
    text.replace(sound, faulty)
}

pub fn body<B: Backend<Stage: 'static>>(probe: Probe, frame: &Frame<'_>, backend: &B) {
    let spec = frame.spec;
    let operands = [frame.tensor(Slot::A), frame.tensor(Slot::B).t()];
    let team = if spec.lanes < WARP { spirv::team(spec) } else { Team::block(spec, frame.thread) };
    match probe {
        Probe::Mma => mma(frame, backend, &team, operands),
        Probe::Copy => backend.copy().pipeline(&Tiles::new(frame), &|team, work, stages| {
            ir::count(0, work.steps, 1, |step| {
                let stage = stages.acquire();
                let tile = (&stage as &dyn Any).downcast_ref::<SharedStage>().expect("a stage in shared memory")[0];
                each_element(team, [spec.config.tile[0], spec.config.tile[2]], |position| {
                    let words = ir::load(tile.address(position, [0, 0]), spec.dtype().bytes(), true);
                    let origin = [work.origin[0] + position[0], step * spec.config.tile[2] + position[1]];
                    single(origin, ir::unpack(spec.dtype(), &words, 1)[0]).store(frame.tensor(Slot::Output(0)));
                });
                team.sync();
                stages.release();
            });
        }),
        Probe::Reduce => {
            let own = single([0.into(), team.member], 0.0.into()).load(operands[0]);
            own.with([backend.reduce().team(&team, own.values[0], &|x, y| x + y)]).store(frame.tensor(Slot::Output(0)));
        }
        Probe::Fault(..) => schedule::gemm(frame, backend, 0),
    }
}

fn mma<B: Backend<Stage: 'static>>(frame: &Frame<'_>, backend: &B, team: &Team, operands: [Tensor<'_>; 2]) {
    let (spec, stage) = (frame.spec, StageRing::new(frame).stage(0));
    // A warp-specialised kernel has a producer's warps too, which take no part.
    let member = team.member.lt(team.size);
    for (side, (operand, tile)) in operands.into_iter().zip(&stage).enumerate() {
        each_element(team, [spec.config.tile[side], spec.config.tile[2]], |position| {
            let words = ir::load(operand.address(position), spec.dtype().bytes(), true);
            ir::store(tile.address(position, [0, 0]), spec.dtype().bytes(), &words, member);
        });
    }
    if spec.mma.is_asynchronous() {
        fence_shared();
    }
    team.sync();
    ir::when(member, || {
        let mma = backend.mma();
        let sum = mma.begin(team);
        sum.multiply((&stage as &dyn Any).downcast_ref().expect("an MMA that reads shared memory"));
        let fragment = &sum.drain()[0];
        assert_eq!(fragment.values.len() as u32 * team.size, spec.config.tile[0] * spec.config.tile[1]);
        fragment.store(frame.tensor(Slot::Output(0)));
    });
}

fn each_element(team: &Team, extents: [u32; 2], visit: impl FnOnce([Value; 2])) {
    let count = Value::from(extents[0] * extents[1]);
    ir::count(team.member, count, team.size, |index| visit([index / extents[1], index % extents[1]]));
}

fn single(origin: [Value; 2], value: Value) -> Fragment {
    assert_eq!(value.ty, Type::F32);
    Fragment { origin, offsets: vec![[0, 0]], values: vec![value] }
}
