//! Follows one warp through a recording, to find the addresses of its accesses to shared memory.
//!
//! Only 32-bit integers are computed. What comes from an argument, from memory or from an intrinsic without a model is
//! *unknown*: it counts as 0 in an address, and a branch on it goes both ways. Each loop runs once.

use std::array::from_fn;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash};

use super::value::{Type, Value};
use super::{Function, Statement};
use crate::problem::op::Op;

/// One access by a warp of `LANES`.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Access<const LANES: usize> {
    pub writes: bool,
    pub bytes: u32,
    /// The address of each lane that takes part, from the start of the block's shared memory.
    pub addresses: [Option<u32>; LANES],
    /// Equal for loads and stores whose addresses, as written, differ by a constant. An intrinsic has none.
    pub family: Option<u64>,
}

/// The accesses of the `warp`th warp of a block, in order.
pub fn shared_accesses<const LANES: usize>(function: &Function, warp: u32) -> Vec<Access<LANES>> {
    let names = vec![Number::UNKNOWN; function.names as usize + 1];
    let mut warp = Warp { first_thread: warp * LANES as u32, names, accesses: Vec::new() };
    warp.run(&function.body, [true; LANES]);
    warp.accesses
}

#[derive(Clone, Copy)]
struct Number<const LANES: usize> {
    lanes: [u32; LANES],
    known: bool,
    /// The sum of a hash of each of its terms that is not a constant.
    family: u64,
}

impl<const LANES: usize> Number<LANES> {
    const UNKNOWN: Self = Self { lanes: [0; LANES], known: false, family: 1 };

    /// The `active` lanes in which it may be `truth`.
    fn may_be(self, truth: bool, active: [bool; LANES]) -> [bool; LANES] {
        from_fn(|lane| active[lane] && (!self.known || (self.lanes[lane] != 0) == truth))
    }
}

struct Warp<const LANES: usize> {
    first_thread: u32,
    names: Vec<Number<LANES>>,
    accesses: Vec<Access<LANES>>,
}

impl<const LANES: usize> Warp<LANES> {
    fn run(&mut self, body: &[Statement], active: [bool; LANES]) {
        for statement in body.iter().take_while(|_| active.contains(&true)) {
            match statement {
                Statement::Declare(value) => *self.place(*value) = Number::UNKNOWN,
                Statement::Set { result, op, operands } if is_integer(result) => {
                    let (new, place) = (self.compute(*op, operands), self.place(*result));
                    let lanes = from_fn(|lane| if active[lane] { new.lanes[lane] } else { place.lanes[lane] });
                    *place = Number { lanes, ..new };
                }
                &Statement::Load { ref words, from, bytes, guard } => {
                    self.access(false, from, bytes, self.get(guard).may_be(true, active));
                    words.iter().for_each(|&word| *self.place(word) = Number::UNKNOWN);
                }
                &Statement::Store { to, bytes, guard, .. } => {
                    self.access(true, to, bytes, self.get(guard).may_be(true, active));
                }
                Statement::If { condition, then, otherwise } => {
                    let condition = self.get(*condition);
                    self.run(then, condition.may_be(true, active));
                    self.run(otherwise, condition.may_be(false, active));
                }
                Statement::Loop { body, .. } => self.run(body, active),
                Statement::Model(body) => {
                    let first = self.accesses.len();
                    self.run(body, active);
                    self.accesses[first..].iter_mut().for_each(|access| access.family = None);
                }
                _ => {}
            }
        }
    }

    fn place(&mut self, value: Value) -> &mut Number<LANES> {
        let name = value.name().expect("only a name is set");
        // A model's names may lie beyond the function's.
        self.names.resize(self.names.len().max(name + 1), Number::UNKNOWN);
        &mut self.names[name]
    }

    fn get(&self, value: Value) -> Number<LANES> {
        match (value.constant(), value.name()) {
            (Some(bits), _) if is_integer(&value) => Number { lanes: [bits as u32; LANES], known: true, family: 0 },
            (_, Some(name)) => self.names[name],
            _ => Number::UNKNOWN,
        }
    }

    fn compute(&self, op: Op, operands: &[Value]) -> Number<LANES> {
        let [x, y, z] = from_fn(|index| operands.get(index).map_or(Number::UNKNOWN, |&value| self.get(value)));
        let lane = |lane: usize| match op {
            Op::ThreadIndex => Some(self.first_thread + lane as u32),
            _ => evaluate(op, [x.lanes[lane], y.lanes[lane], z.lanes[lane]]),
        };
        let known = lane(0).is_some() && [x, y, z][..operands.len()].iter().all(|operand| operand.known);
        let family = match op {
            Op::Copy => x.family,
            Op::Add => x.family.wrapping_add(y.family),
            Op::Mul if y.family == 0 => x.family.wrapping_mul(y.lanes[0].into()),
            _ => hash((std::mem::discriminant(&op), [x, y, z].map(|operand| (operand.family, operand.lanes[0])))),
        };
        Number { lanes: from_fn(|index| lane(index).unwrap_or(0)), known, family }
    }

    fn access(&mut self, writes: bool, address: Value, bytes: u32, active: [bool; LANES]) {
        if address.ty == Type::Shared && active.contains(&true) {
            let Number { lanes, family, .. } = self.get(address);
            let addresses = from_fn(|lane| active[lane].then_some(lanes[lane]));
            self.accesses.push(Access { writes, bytes, addresses, family: Some(family) });
        }
    }
}

fn hash(of: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::new().hash_one(of)
}

fn is_integer(value: &Value) -> bool {
    matches!(value.ty, Type::Bool | Type::U32 | Type::Shared)
}

/// The operations that an index or a guard may pass through.
fn evaluate(op: Op, [x, y, z]: [u32; 3]) -> Option<u32> {
    Some(match op {
        Op::SharedBase => 0,
        Op::Copy | Op::Bitcast => x,
        Op::Add => x.wrapping_add(y),
        Op::Sub => x.wrapping_sub(y),
        Op::Mul => x.wrapping_mul(y),
        Op::Div => x.checked_div(y)?,
        Op::Rem => x.checked_rem(y)?,
        Op::Min => x.min(y),
        Op::Max => x.max(y),
        Op::And => x & y,
        Op::Or => x | y,
        Op::Xor => x ^ y,
        Op::ShiftLeft => x.checked_shl(y)?,
        Op::ShiftRight => x.checked_shr(y)?,
        Op::Less => (x < y).into(),
        Op::Equal => (x == y).into(),
        Op::Not => (x == 0).into(),
        Op::Select if x != 0 => y,
        Op::Select => z,
        _ => return None,
    })
}
