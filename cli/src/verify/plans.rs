//! The ways in which plans differ on each target, and which of them can go together and with which problems.
//! The rules are stated here and not asked of the planner, so that a plan that it wrongly refuses shows as skipped.

use std::collections::BTreeSet;

use anygemm::{DType, Plan, Target};

use super::factors::{Edge, Fit, Level, Order};
use crate::error::Result;

/// The fields that only make sense together: the instruction, its copy engine and their geometry.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Kernel(&'static str);

const WGMMA: &[Kernel] = &[
    Kernel("mma=wgmma,copy=tma,tile=128x256x64,warps=8x1,stages=3"),
    Kernel("mma=wgmma,copy=tma,tile=256x128x64,warps=8x1,stages=2"),
    Kernel("mma=wgmma,copy=tma,tile=128x128x64,warps=4x1,stages=4"),
    Kernel("mma=wgmma,copy=tma,tile=192x96x64,warps=12x1,stages=3"),
    Kernel("mma=wgmma,copy=tma,tile=64x256x64,warps=4x2,stages=3"),
    Kernel("mma=wgmma,copy=tma,tile=64x64x32,warps=4x1,stages=7"),
    Kernel("mma=wgmma,copy=tma,tile=64x16x128,warps=4x1,stages=5"),
    Kernel("mma=wgmma,copy=tma,tile=128x24x64,stages=4"),
];
const MMA_SYNC: &[Kernel] = &[
    Kernel("mma=mma.sync,copy=async,tile=128x128x64,stages=3"),
    Kernel("mma=mma.sync,copy=async,tile=128x256x64,stages=2"),
    Kernel("mma=mma.sync,copy=async,tile=64x16x64,stages=5"),
    Kernel("mma=mma.sync,copy=async,tile=64x64x32,stages=4"),
    Kernel("mma=mma.sync,copy=load,tile=64x64x32,stages=1"),
    Kernel("mma=mma.sync,copy=load,tile=128x64x32,stages=2"),
];
const FMA_ASYNC: &[Kernel] =
    &[Kernel("mma=fma,copy=async,tile=128x128x16,stages=3"), Kernel("mma=fma,copy=async,tile=32x32x16,stages=2")];
const FMA: &[Kernel] = &[
    Kernel("mma=fma,copy=load,tile=128x128x16,stages=1"),
    Kernel("mma=fma,copy=load,tile=64x64x16,stages=2"),
    Kernel("mma=fma,copy=load,tile=32x32x8,stages=2"),
];
/// An OpenCL compiler takes seconds over a large tile, so small ones carry the pairs there.
const FMA_SMALL: &[Kernel] = &[
    Kernel("mma=fma,copy=load,tile=32x32x8,stages=2"),
    Kernel("mma=fma,copy=load,tile=32x16x16,stages=1"),
    Kernel("mma=fma,copy=load,tile=16x16x16,stages=2"),
];

/// Every other target runs OpenCL C.
pub fn is_nvidia(target: Target) -> bool {
    target.to_string().starts_with("sm_")
}

/// The factors of `target`'s plans. An empty level leaves its field to the planner.
pub fn factors(target: Target) -> Vec<Vec<Level>> {
    let (hopper, nvidia) = (target == Target::Sm90a, is_nvidia(target));
    let kernels = [(hopper, WGMMA), (nvidia, MMA_SYNC), (nvidia, FMA_ASYNC), (nvidia, FMA), (!nvidia, FMA_SMALL)];
    let kernels = kernels.into_iter().filter(|&(present, _)| present).flat_map(|(_, kernels)| kernels);
    let fields: [(bool, &[&str]); 10] = [
        (true, &["swap=0", "swap=1"]),
        (true, &["split=1", "split=2,fixup=last", "split=3,fixup=last", "split=2,fixup=pass", "split=5,fixup=pass"]),
        (true, &["persistent=0", "persistent=1"]),
        (true, &["raster=1", "raster=3", "raster=8"]),
        (true, &["swizzle=0", "swizzle=32", "swizzle=64", "swizzle=128"]),
        (true, &["vector=2", "vector=4", "vector=8", "vector=16"]),
        (true, &["", "repack=none", "repack=a", "repack=b", "repack=ab"]),
        (hopper, &["cluster=1x1", "cluster=2x1", "cluster=1x2", "cluster=2x2"]),
        (hopper, &["store=direct", "store=tma"]),
        (hopper || target == Target::Sm120, &["overlap=0", "overlap=1"]),
    ];
    let fields = fields.into_iter().filter(|&(present, _)| present);
    let fields = fields.map(|(_, levels)| levels.iter().copied().map(Level::Fields).collect());
    [kernels.copied().map(Level::Kernel).collect()].into_iter().chain(fields).collect()
}

/// The kernels that `target` has but [`factors`] leaves out.
pub fn unpaired(target: Target) -> impl Iterator<Item = Level> {
    FMA.iter().filter(move |kernel| !is_nvidia(target) && !FMA_SMALL.contains(kernel)).copied().map(Level::Kernel)
}

/// Each `field=value` that must run on `target`. Not every OpenCL device has the atomics for `fixup=last`.
pub fn required(target: Target) -> BTreeSet<&'static str> {
    let optional =
        |level: &Level| !is_nvidia(target) && matches!(level, Level::Fields(text) if text.contains("fixup=last"));
    let levels = factors(target).into_iter().flatten().chain(unpaired(target));
    settings(&levels.filter(|level| !optional(level)).collect::<Vec<_>>()).collect()
}

pub fn plan(levels: &[Level]) -> Result<Plan> {
    Ok(settings(levels).collect::<Vec<_>>().join(",").parse()?)
}

fn settings(levels: &[Level]) -> impl Iterator<Item = &'static str> {
    let texts = levels.iter().filter_map(|level| match *level {
        Level::Kernel(Kernel(text)) | Level::Fields(text) => Some(text),
        _ => None,
    });
    texts.flat_map(|text| text.split_terminator(','))
}

/// What is known so far of a row of levels.
#[derive(Default)]
struct Facts {
    input: Option<DType>,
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

    /// Whether `field` is set, and to something else.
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

    /// Whether a copy engine may be unable to reach the operand where it lies.
    fn is_unaligned(&self, operand: usize) -> bool {
        self.orders[operand] == Some(Order::Strided)
            || self.edge.is_some_and(|edge| !edge.is_aligned())
            || self.fits.is_some_and(|fits| !matches!(fits[operand], Fit::Dense | Fit::Padded))
    }
}

/// Whether a plan can exist for `levels`, which may lack some factors.
pub fn allowed(levels: &[Level]) -> bool {
    let facts = Facts::new(levels);
    let (wide, k) = (facts.input == Some(DType::F32), facts.edge.map(Edge::k));
    let steps = k.map(|k| k.div_ceil(facts.number("tile", 2).unwrap_or(1)).max(1));
    let left_in_place =
        |operand: usize| facts.get("repack").is_some_and(|repack| repack != "ab" && repack != ["a", "b"][operand]);
    let (straight, swapped) = (facts.is("swap", "0"), facts.is("swap", "1"));
    let narrow = facts.number("tile", 1).is_some_and(|n| n % 16 != 0);
    let crowded = facts.is("mma", "mma.sync") && facts.number("tile", 1) >= Some(128);
    let conflicts = [
        wide && (facts.is_not("mma", "fma") || facts.is("vector", "2")),
        facts.is("copy", "async") && facts.is("vector", "2"),
        facts.is("mma", "wgmma") && facts.is("swizzle", "0"),
        k == Some(0) && (facts.is_not("copy", "load") || facts.is_not("repack", "none")),
        facts.is_not("copy", "tma") && (facts.is_not("cluster", "1x1") || facts.is("store", "tma")),
        facts.is_not("copy", "load") && (0..2).any(|operand| left_in_place(operand) && facts.is_unaligned(operand)),
        facts.number("split", 0).zip(steps).is_some_and(|(split, steps)| split > steps),
        // The largest sums leave no registers for the addresses of narrow copies.
        crowded && (facts.is_not("vector", "16") || facts.fits.is_some_and(|fits| fits.contains(&Fit::Shifted(4)))),
        facts.is("store", "tma") && (facts.is("fixup", "pass") || narrow),
        // The copy engine stores aligned lines that run along the kernel's N.
        facts.is("store", "tma") && facts.is_unaligned(2),
        facts.is("store", "tma") && straight && facts.order_is_not(2, Order::Rows),
        facts.is("store", "tma") && swapped && facts.order_is_not(2, Order::Columns),
        narrow && facts.number("cluster", 0) > Some(1),
        // An N of 8 times an odd number needs its operand's lines to run along K.
        narrow && k == Some(1),
        narrow && straight && facts.order_is_not(1, Order::Columns),
        narrow && swapped && facts.order_is_not(0, Order::Rows),
    ];
    !conflicts.contains(&true)
}
