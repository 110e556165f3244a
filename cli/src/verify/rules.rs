//! Which fields of a plan can go together, and with which problems. The rules are stated here and not asked of the
//! planner, so that a plan that it wrongly refuses shows as skipped.

use anygemm::{DType, Precision, Target};

use super::factors::{Edge, Fit, Level, Order};
use super::plans::{is_old, settings};
use crate::input::Input;

/// What is known so far of a row of levels.
#[derive(Default)]
struct Facts {
    input: Option<Input>,
    sparse: [bool; 2],
    orders: [Option<Order>; 3],
    edge: Option<Edge>,
    fits: Option<[Fit; 3]>,
    settings: Vec<(&'static str, &'static str)>,
}

impl Facts {
    fn new(levels: &[Level]) -> Self {
        let settings = settings(levels).filter_map(|setting| setting.split_once('=')).collect();
        let mut facts = Self { settings, ..Self::default() };
        for &level in levels {
            match level {
                Level::Types(input, _) => facts.input = Some(input),
                Level::Sparse(sparse) => facts.sparse = sparse,
                Level::Order(operand, order) => facts.orders[operand] = Some(order),
                Level::Edge(edge) => facts.edge = Some(edge),
                Level::Fits(fits) => facts.fits = Some(fits),
                _ => {}
            }
        }
        facts
    }

    fn get(&self, field: &str) -> Option<&'static str> {
        self.settings.iter().find(|&&(name, _)| name == field).map(|&(_, value)| value)
    }

    fn is(&self, field: &str, value: &str) -> bool {
        self.get(field) == Some(value)
    }

    /// Whether `field` is set to another value than the given one.
    fn is_not(&self, field: &str, value: &str) -> bool {
        self.get(field).is_some_and(|set| set != value)
    }

    /// The `index`th number of a value such as `128x64x32`.
    fn number(&self, field: &str, index: usize) -> Option<usize> {
        self.get(field)?.split('x').nth(index)?.parse().ok()
    }

    fn order_is_not(&self, operand: usize, order: Order) -> bool {
        self.orders[operand].is_some_and(|known| known != order)
    }

    /// Whether the operand may be too poorly aligned for TMA or block loads to read it in place.
    fn is_unaligned(&self, operand: usize) -> bool {
        self.orders[operand] == Some(Order::Strided)
            || self.edge.is_some_and(|edge| !edge.is_aligned())
            || self.fits.is_some_and(|fits| !matches!(fits[operand], Fit::Dense | Fit::Padded))
    }
}

/// Whether `mma` takes `input` on `target`, if need be after a repack has widened it.
fn multiplies(target: Target, mma: &str, input: Input) -> bool {
    let (dtype, lowered) = (input.types[0], input.precision != Precision::Full);
    let half = dtype == DType::F16 || input.is_fp8() || dtype == DType::Bf16 && !is_old(target);
    match mma {
        "fma" => !input.is_integer(),
        "dp4a" => input.is_integer(),
        "coopmat" => match input.types {
            [DType::Bf16, _] => !matches!(target, Target::VulkanRdna3 | Target::VulkanLavapipe),
            types => half || matches!(types, [DType::I8, DType::I8] | [DType::U8, DType::U8]),
        },
        "wgmma" => half || input.is_integer() || lowered,
        "mma.sync" => half || input.is_integer() || !is_old(target) && (lowered || input.is_double()),
        _ => half,
    }
}

/// Whether a plan can be feasible for `levels`, which may lack some factors.
pub fn allowed(target: Target, levels: &[Level]) -> bool {
    let facts = Facts::new(levels);
    let (size, k) = (facts.input.map(|input| input.types[0].size()), facts.edge.map(Edge::k));
    // Where the planner chooses the tile, a step may be as deep as a line of 128 single bytes.
    let depth = facts.number("tile", 2).unwrap_or(if facts.get("mma").is_some() { 128 } else { 1 });
    let steps = k.map(|k| k.div_ceil(depth).max(1));
    let left_in_place =
        |operand: usize| facts.get("repack").is_some_and(|repack| repack != "ab" && repack != ["a", "b"][operand]);
    let (straight, swapped) = (facts.is("swap", "0"), facts.is("swap", "1"));
    let narrow = facts.number("tile", 1).is_some_and(|n| n % 16 != 0);
    let short = matches!(facts.edge, Some(Edge::Sizes(sizes)) if sizes.iter().any(|&size| size < 32));
    let crowded = facts.is("mma", "mma.sync") && facts.number("tile", 1) >= Some(128);
    let scalar = facts.is("mma", "fma") || facts.is("mma", "dp4a");
    let staged = facts.is("store", "tma") || facts.is("store", "shared");
    let by_engine = facts.is("copy", "tma") || facts.is("copy", "block");
    let by_words = facts.is("pad", "4") || facts.is("swizzle", "3x2x4");
    let conflicts = [
        // Block loads need lines of 64 bytes, and operands that are aligned beyond what most layouts here are.
        facts.is("copy", "block") && (short || (0..2).any(left_in_place)),
        facts.get("mma").zip(facts.input).is_some_and(|(mma, input)| !multiplies(target, mma, input)),
        facts.number("vector", 0).zip(size).is_some_and(|(vector, size)| vector < size),
        facts.is("copy", "async") && facts.number("vector", 0).is_some_and(|vector| vector < 4),
        (facts.is("mma", "wmma") || facts.is("mma", "coopmat")) && facts.is_not("swizzle", "0"),
        facts.is("copy", "tma") && (facts.is_not("pad", "0") || facts.number("swizzle", 1).is_some()),
        by_words && facts.get("mma").is_some() && !scalar,
        // Lines of 8 elements may be one vector, which no threads share.
        facts.is("coalesce", "0") && (by_engine || depth == 8 && facts.is("vector", "16")),
        facts.is("store", "tma") && facts.is_not("vector", "16"),
        // A sparse instruction takes its sparse operand on the kernel's M side, and reads it in place.
        facts.get("mma").is_some() && !scalar && (facts.sparse[0] && swapped || facts.sparse[1] && straight),
        facts.is("mma", "wgmma") && facts.is("swizzle", "0"),
        facts.is_not("teams", "1") && facts.is("copy", "tma") && facts.is("persistent", "0"),
        facts.is_not("teams", "1") && facts.is_not("copy", "tma") && facts.is_not("split", "1"),
        k == Some(0) && (facts.is_not("copy", "load") || facts.is_not("repack", "none")),
        facts.is_not("copy", "tma") && (facts.is_not("cluster", "1x1") || facts.is("store", "tma")),
        facts.is_not("copy", "load") && (0..2).any(|operand| left_in_place(operand) && facts.is_unaligned(operand)),
        facts.number("split", 0).zip(steps).is_some_and(|(split, steps)| split > steps),
        // The largest accumulators leave no registers for the addresses of narrow copies.
        crowded && (facts.is_not("vector", "16") || facts.fits.is_some_and(|fits| fits.contains(&Fit::Shifted(4)))),
        // A single line may be aligned too well for a repack, and yet be copied in narrow pieces.
        crowded && matches!(facts.edge, Some(Edge::Sizes(sizes)) if sizes.contains(&1)),
        // The largest tiles' stages fill the shared memory of the smaller chips even without padding.
        crowded && facts.is_not("pad", "0"),
        staged && (facts.is("fixup", "pass") || narrow),
        // The warps of some scalar kernels have fewer rows than a staged store's box.
        staged && scalar && facts.number("tile", 0).is_some_and(|rows| rows < 64),
        // Lines that pass through shared memory run along the kernel's N, and TMA needs them aligned.
        staged && straight && facts.order_is_not(2, Order::Rows),
        staged && swapped && facts.order_is_not(2, Order::Columns),
        staged && facts.orders[2] == Some(Order::Strided),
        facts.is("store", "tma") && facts.is_unaligned(2),
        // A single row or column counts as one line, whichever way the kernel's N runs.
        facts.is("store", "shared") && matches!(facts.edge, Some(Edge::Sizes([1, ..] | [_, 1, _]))),
        // The stages of a large tile leave the smaller chips no room for it.
        facts.is("store", "shared") && facts.is("copy", "async") && facts.number("tile", 1) >= Some(128),
        narrow && facts.number("cluster", 0) > Some(1),
        // An N of 8 times an odd number needs its operand to be K-major.
        narrow && k == Some(1),
        narrow && straight && facts.order_is_not(1, Order::Columns),
        narrow && swapped && facts.order_is_not(0, Order::Rows),
    ];
    !conflicts.contains(&true)
}
