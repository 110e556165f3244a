//! Properties of plans and of the planner over random problems, chips and fixed fields, from a fixed seed.

use anygemm::{DType, Error, Expr, Layout, Plan, Problem, Target, emit};
use proptest::prelude::*;
use proptest::sample::{select, subsequence};
use testkit::fuzzing::{is_printable, seeded};
use testkit::needs::{quick_or_slow, runs_slow_cases};
use testkit::{Case, strided};

use crate::sites::Site;

/// Each field, with usual values and some at which no kernel exists.
const FIELDS: &[&str] = &[
    "mma wgmma mma.sync wmma dpas fma dp4a",
    "tile 16x16x16 32x16x32 64x64x64 128x128x32 128x256x64 64x8x64 48x24x40 1x1x1 4096x4096x4096 256x256x8",
    "warps 1x1 2x1 2x2 4x1 4x2 8x1 3x1 1x8 32x1 4096x4096",
    "teams 0 1 2 3 4 32",
    "copy tma async block load",
    "stages 0 1 2 3 5 8 4096",
    "cluster 1x1 2x1 1x2 2x4 3x1 4096x4096",
    "raster 0 1 3 8 4096",
    "persistent 0 1",
    "swizzle 0 1 32 64 128 4096 3x4x3 1x2x5 2x0x1 9x2x9",
    "pad 0 1 4 16 48 4096",
    "vector 0 1 2 3 4 16 4096",
    "coalesce 0 1",
    "store tma shared block direct",
    "defer 0 1",
    "split 0 1 2 3 8 4096",
    "fixup last pass cluster",
    "stream 0 1 7 132 4096",
    "reduce tile pass rescale",
    "swap 0 1",
    "repack none a b ab",
    "overlap 0 1",
    "evict none a b",
    "grf normal large",
];

/// Up to `most` different fields, each as `FIELD=VALUE`.
fn any_fields(most: usize) -> impl Strategy<Value = Vec<String>> {
    let setting = |(line, pick): (&str, prop::sample::Index)| {
        let words: Vec<_> = line.split(' ').collect();
        format!("{}={}", words[0], pick.get(&words[1..]))
    };
    (subsequence(FIELDS, 0..=most), prop::collection::vec(any::<prop::sample::Index>(), most))
        .prop_map(move |(lines, picks)| lines.into_iter().zip(picks).map(setting).collect())
}

fn fields_of(plan: Plan) -> Vec<String> {
    plan.to_string().split(',').map(String::from).collect()
}

/// A batch of matrices in either order, perhaps padded and misaligned.
fn any_layout(batch: usize, [rows, columns]: [usize; 2]) -> impl Strategy<Value = Layout> {
    (any::<bool>(), select(vec![0, 0, 1, 8]), select(vec![0, 0, 0, 1, 4])).prop_map(move |(by_rows, pad, offset)| {
        let (lines, length) = if by_rows { (rows, columns) } else { (columns, rows) };
        let layout = strided([batch, lines, length], [lines * (length + pad), length + pad, 1], offset);
        if by_rows { layout } else { layout.t() }
    })
}

fn any_layouts(size: impl Strategy<Value = usize> + Clone) -> impl Strategy<Value = [Layout; 3]> {
    (select(vec![1, 1, 3]), prop::array::uniform3(size))
        .prop_flat_map(|(batch, [m, n, k])| [[m, k], [k, n], [m, n]].map(|shape| any_layout(batch, shape)))
}

/// A problem that every chip can multiply.
#[derive(Clone, Debug)]
struct Sample {
    input: DType,
    layouts: [Layout; 3],
    epilogue: &'static str,
    target: Target,
}

fn any_sample() -> impl Strategy<Value = Sample> {
    use DType::*;
    let size = prop_oneof![1..20_usize, 1..600_usize, (0..15_u32).prop_map(|bits| 1 << bits), 1..40_000_usize];
    let inputs = select(vec![Bf16, Bf16, F16, F32, E4m3, I8, U8, C32, Ci8]);
    let epilogues = select(vec!["acc", "acc", "2 * acc + bias", "softmax(acc)", "acc + column_sum(acc)"]);
    (inputs, any_layouts(size), epilogues, select(Target::ALL)).prop_map(|(input, layouts, epilogue, target)| Sample {
        input,
        layouts,
        epilogue: if input.is_complex() && epilogue.contains("softmax") { "acc" } else { epilogue },
        target,
    })
}

impl Sample {
    fn emit(&self, fields: &[String]) -> anygemm::Result<anygemm::Source> {
        let ([a, b, d], formula) = (self.layouts, self.epilogue.parse::<anygemm::Formula>()?);
        let bias = Expr::placeholder(DType::F32, [d.shape()[2]]);
        let problem = Problem::new(self.input, a, b).epilogue(|acc| formula.build(acc, |_| Some(bias.clone())));
        emit(&problem.output(self.input.product(self.input)?, d), self.target, fields.join(",").parse()?)
    }
}

proptest! {
    #![proptest_config(seeded(256))]

    #[test]
    fn a_plan_prints_its_fields_in_one_order_however_they_are_written(
        (fields, shuffled) in any_fields(FIELDS.len()).prop_flat_map(|fields| (Just(fields.clone()), Just(fields).prop_shuffle())),
    ) {
        let plan: Plan = shuffled.join(" , ").replace('=', " = ").to_uppercase().parse()?;
        prop_assert_eq!(plan.to_string(), fields.join(","));
    }
}

proptest! {
    #![proptest_config(seeded(quick_or_slow(50, 100)))]

    #[test]
    fn every_problem_has_a_plan_which_gives_the_same_kernel_when_it_is_fixed(sample in any_sample()) {
        let chosen = sample.emit(&[])?;
        prop_assert!(sample.emit(&fields_of(chosen.plan()))?.text() == chosen.text(), "{:?}", chosen.plan());
    }
}

proptest! {
    #![proptest_config(seeded(quick_or_slow(150, 400)))]

    #[test]
    fn fixed_fields_are_kept_or_refused_with_a_reason(sample in any_sample(), fields in any_fields(3)) {
        match sample.emit(&fields) {
            Ok(source) => prop_assert!(fields.iter().all(|field| fields_of(source.plan()).contains(field)), "{:?}", source.plan()),
            Err(Error::Unsupported(why)) => prop_assert!(is_printable(&why) && !why.ends_with(": "), "{}", why),
            Err(error) => prop_assert!(false, "{:?}", error),
        }
    }
}

#[test]
fn every_plan_that_is_accepted_gives_the_exact_product() {
    if !runs_slow_cases() {
        return;
    }
    for site in [Site::opencl(), Site::emulated(Target::Bmg), Site::cuda(), Site::ampere()].into_iter().flatten() {
        // Shrinking would compile a kernel at each step.
        let config = ProptestConfig { max_shrink_iters: 0, ..seeded(32) };
        let accepted = std::cell::Cell::new(0);
        proptest!(config, |([a, b, d] in any_layouts(1..150_usize), fields in any_fields(3))| {
            let case = Case::new(a, b, d).typed(DType::Bf16, DType::F32).solved();
            let outcome = site.call(&case, &fields.join(","));
            if !matches!(outcome, Err(Error::Unsupported(_))) {
                prop_assert_eq!(case.fault(&outcome?), None, "on {}", site);
                accepted.set(accepted.get() + 1);
            }
        });
        assert!(accepted.get() > 0, "{site} refused every plan");
    }
}
