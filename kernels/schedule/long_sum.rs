//! Sums that are too long for an instruction's accumulators. Those of integers would wrap at 32 bits, and a tensor core
//! truncates each addition of floats, so its error grows in step with K. The K loop then runs in sections, and each
//! section's accumulators are promoted: added to a second sum, which for integers has 64 bits.

use crate::ir::{self, Value, Variable};
use crate::tile::{Fragment, Spec};

/// The most K of a section. No integer type overflows within it.
pub const SECTION: u32 = 1 << 14;

/// The sum of so many `steps`, of which `accumulate` takes any number at a time.
pub fn in_sections(spec: &Spec, steps: Value, accumulate: impl FnOnce(Value) -> Vec<Fragment>) -> Vec<Fragment> {
    if !spec.has_long_sum() {
        return accumulate(steps);
    }
    let (ty, positions) = (ir::holder(spec.sum_type), spec.positions() as usize);
    let sums: Vec<_> = (0..positions * spec.dtype().parts() as usize).map(|_| Variable::zero(ty)).collect();
    let (origin, left, mut offsets) = ([0, 0].map(Variable::new), Variable::new(steps), Vec::new());
    ir::repeat(|| {
        let section = left.get().min(SECTION / spec.config.tile[2]);
        let parts = accumulate(section);
        assert_eq!(parts[0].values.len(), positions, "a team's members have equal shares of a tile");
        let values = parts.iter().flat_map(|part| &part.values);
        sums.iter().zip(values).for_each(|(sum, value)| sum.set(sum.get() + value.convert(ty)));
        origin.iter().zip(parts[0].origin).for_each(|(kept, origin)| kept.set(origin));
        offsets.clone_from(&parts[0].offsets);
        left.set(left.get() - section);
        left.get().gt(0)
    });
    let places = Fragment::places(origin.map(Variable::get), offsets);
    sums.chunks(positions).map(|part| places.with(part.iter().map(|sum| sum.get()))).collect()
}
