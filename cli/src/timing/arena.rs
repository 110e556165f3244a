//! The memory of one benchmark problem: the operand sets that timed calls rotate through, and one more set of exact
//! data on which every result is checked. The references are computed once, however many plans follow.

use anygemm::Device;

use super::Call;
use crate::addressing::Addressing;
use crate::case::{Case, Op};
use crate::check::{Data, Inputs, Operands, Trial};
use crate::error::{Error, Result};
use crate::memory;

/// The operand sets total at least this many bytes, so that no cache holds them.
const ROTATED_BYTES: usize = 200_000_000;
/// The most operand sets. Each costs a call in every timing, so the tiniest problems rotate through fewer bytes.
const MAX_SETS: usize = 2048;

/// How many sets of operands timed calls rotate through.
pub fn sets(case: &Case) -> Result<usize> {
    if case.d.span() == 0 {
        return Err(Error::Unsupported("D is empty, so there is nothing to time: choose sizes above 0".into()));
    }
    Ok(ROTATED_BYTES.div_ceil(case.traffic().ceil() as usize).min(MAX_SETS))
}

pub struct Arena {
    pub case: Case,
    pub sets: Vec<Operands>,
    /// The trial of the data in `sets`, until a result on that data has passed.
    timed: Option<Trial>,
    exact: Trial,
    exact_operands: Operands,
}

impl Arena {
    pub fn new(device: &Device, case: Case, data: Data) -> Result<Self> {
        let (sets, bytes) = (sets(&case)?, Inputs::bytes(&case));
        memory::require(device, bytes.saturating_mul(sets + 2), bytes.saturating_mul(3))?;
        let (timed, exact) = (Trial::new(case, data)?, Trial::new(case, Data::unrounded(&case))?);
        let sets = (0..sets).map(|_| timed.upload(device)).collect::<Result<_>>()?;
        Ok(Self { case, sets, timed: Some(timed), exact_operands: exact.upload(device)?, exact })
    }

    /// Operands that are aligned like every set.
    pub fn operands(&self) -> &Operands {
        &self.exact_operands
    }

    /// Checks a kernel on the exact data, which shows any wrong element.
    pub fn check_exactly(&mut self, call: &Call<'_>) -> Result<()> {
        self.exact.check(&mut self.exact_operands, call)
    }

    /// Finds any wrong element in a peer's result for `case`, which may be the product alone, or give another type.
    pub fn check_peer(&mut self, device: &Device, case: Case, call: &Call<'_>) -> Result<()> {
        let is_alike = (self.case.output, self.case.is_gram) == (case.output, case.is_gram);
        if is_alike && (self.case.op, self.case.addressing) == (Op::Plain, Addressing::Strided) {
            return self.check_exactly(call);
        }
        let mut trial = Trial::of_peer(case)?;
        trial.check(&mut trial.upload(device)?, call)
    }

    /// Checks the error on the timed data, unless an earlier plan has passed that.
    pub fn check_precision_once(&mut self, call: &Call<'_>) -> Result<()> {
        if let Some(timed) = &mut self.timed {
            timed.check(&mut self.sets[0], call)?;
        }
        self.timed = None;
        Ok(())
    }
}
