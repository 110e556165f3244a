//! Formats a device and a problem as the key of a tuning file's entry. Two requests share a tuned plan exactly if their
//! keys are equal, so a change here invalidates what users have tuned.

use kernels::problem::epilogue::Op;
use kernels::problem::{Matrices, Placement, Plan, Precision, Ragged, Target};
use twox_hash::XxHash3_128;

use super::epilogue::keyed_graph;
use super::released::released_text;
use crate::dispatch::ProductKey;
use crate::runtime::Description;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Key {
    pub device: String,
    pub problem: String,
}

/// What stands for the problem in the entry that holds a calibration.
const CALIBRATION: &str = "calibration";

impl Key {
    pub fn new(device: &Description, key: &ProductKey) -> Self {
        Self { device: model(device, key.target.or(device.target)), problem: problem(key) }
    }

    pub fn of_calibration(device: &Description, target: Target) -> Self {
        Self { device: model(device, Some(target)), problem: CALIBRATION.into() }
    }

    pub fn is_of_calibration(&self) -> bool {
        self.problem == CALIBRATION
    }
}

fn model(device: &Description, target: Option<Target>) -> String {
    // A driver may pad a name, or put anything in it.
    let name = device.name.replace(char::is_control, " ").split_whitespace().collect::<Vec<_>>().join(" ");
    format!("{name}, {} units, {}", device.sms, target.map(|target| target.to_string()).unwrap_or_default())
}

fn problem(ProductKey { product, plan, .. }: &ProductKey) -> String {
    let (method, graph) = (product.method, &product.stated.graph);
    let mut parts = vec![joined(&product.whole_sizes(), "x")];
    for (input, (name, factor)) in [("A", product.a), ("B", product.b)].into_iter().enumerate() {
        let sparse = if method.sparse.is_some_and(|sparse| sparse.input == input) { " sparse" } else { "" };
        let conjugated = if method.conjugate[input] { " conjugated" } else { "" };
        parts.push(format!("{name} {}{sparse}{conjugated}", matrix(factor)));
    }
    parts.extend(product.inputs.iter().map(|&input| format!("input {}", matrix(input))));
    parts.extend(product.outputs.iter().map(|&output| format!("D {}", matrix(output))));
    let precisions = [(Precision::Tf32, "tf32"), (Precision::Tf32x3, "tf32x3"), (Precision::Native, "native")];
    parts.extend(
        precisions.into_iter().filter(|&(precision, _)| precision == method.precision).map(|(_, word)| word.into()),
    );
    parts.extend(method.triangle.map(|triangle| format!("{triangle} triangle")));
    parts.extend(method.ragged.map(|ragged| match ragged {
        Ragged::Groups { .. } => "groups".into(),
        Ragged::Depths { .. } => "groups along K".into(),
        Ragged::List { .. } => "list".into(),
    }));
    if graph.nodes.iter().any(|node| !matches!(node.op, Op::Accumulator { .. } | Op::Complex)) {
        let text = released_text(&keyed_graph(product));
        parts.push(format!("epilogue {:016x}", XxHash3_128::oneshot(text.as_bytes()) as u64));
    }
    parts.extend(product.invariant.then(|| "batch-invariant".into()));
    parts.extend((*plan != Plan::default()).then(|| format!("fixed {plan}")));
    parts.join("; ")
}

/// Describes a matrix, as in `bf16 4x8 strides 8,1 aligned 16`.
fn matrix(Placement { dtype, shape, strides, twin, alignment, indirection, packing }: Placement) -> String {
    let first = shape[..2].iter().take_while(|&&size| size == 1).count();
    let (shape, strides) = (joined(&shape[first..], "x"), joined(&strides[first..], ","));
    let pairs = twin.map(|apart| format!(" pairs {apart}")).unwrap_or_default();
    let lines = indirection.lines.map_or("", |(_, axis)| [" indexed rows", " indexed columns"][axis]);
    let matrices = match indirection.matrices {
        Matrices::Strided | Matrices::Listed(_) => "",
        Matrices::Chosen(_) => " indexed matrices",
        Matrices::Pointed => " pointers",
    };
    let encoding = packing.map(|packing| format!(" as {}", packing.encoding)).unwrap_or_default();
    format!("{dtype} {shape} strides {strides} aligned {alignment}{pairs}{lines}{matrices}{encoding}")
}

fn joined(numbers: &[usize], separator: &str) -> String {
    numbers.iter().map(usize::to_string).collect::<Vec<_>>().join(separator)
}

#[cfg(test)]
mod tests {
    use kernels::problem::{DType, Triangle};

    use crate::api::expr::{Expr, Formula};
    use crate::api::layout::Layout;
    use crate::api::problem::Problem;

    use std::collections::HashSet;

    use super::*;

    fn words(problem: Problem, fixed: &str) -> String {
        super::problem(&ProductKey {
            product: problem.validate(16).unwrap(),
            plan: fixed.parse().unwrap(),
            target: None,
            distrusted: 0,
        })
    }

    fn plain(dtype: DType) -> Problem {
        Problem::new(dtype, [64, 32], Layout::from([48, 32]).t())
    }

    #[test]
    fn the_words_are_those_that_existing_files_hold() {
        let matrices = "64x48x32; A bf16 64x32 strides 32,1 aligned 16; B bf16 32x48 strides 1,32 aligned 16; D bf16 64x48 \
                        strides 48,1 aligned 16";
        assert_eq!(words(plain(DType::Bf16), ""), matrices);
        let fused = words(plain(DType::Bf16).epilogue(|acc| acc.gelu().softmax()), "split=1");
        assert_eq!(fused, format!("{matrices}; epilogue b12bfbe31cdec04f; fixed split=1"));
    }

    #[test]
    fn every_kind_of_node_keeps_its_words() {
        let formulas = [
            (
                DType::Bf16,
                "-abs(sqrt(exp(log(tanh(sigmoid(relu(silu(gelu_tanh(acc))))))))) / x - 2 * x",
                "33fef07200d54da1",
            ),
            (DType::Bf16, "clamp(min(acc, x), max(acc, x), mul_add(acc, x, x))", "749d5388370c4f56"),
            (
                DType::Bf16,
                "where(acc < x, acc <= x, acc > x) + where(acc >= x, acc == x, acc != x)",
                "4dd3c69824e9b396",
            ),
            (
                DType::F64,
                "cast(cast(cast(acc, f32, up), f16, down), e4m3, toward_zero) + cast(x, bf16)",
                "60dfaaa322c4e042",
            ),
            (
                DType::I8,
                "saturating_cast(acc, u8) + cast(acc, e5m2) + cast(acc, i8) + cast(acc, u32)",
                "5764831e3261adec",
            ),
            (DType::Bf16, "swiglu(acc + x)", "6f80b49d75860f8a"),
            (DType::Bf16, "geglu_interleaved(acc)", "ce98bc5c54857cf3"),
            (DType::Bf16, "log_softmax(acc)", "4c032367c7fd8224"),
            (DType::Bf16, "logsumexp(acc) + row_sum(acc)", "912d96286cde4454"),
            (DType::Bf16, "acc / column_max(acc) + matrix_abs_max(acc) + sum(acc)", "3e960f3d86a1cb94"),
            (DType::C32, "conj(acc) * re(acc) + im(acc)", "8a21be1584e9adc7"),
        ];
        let digests = formulas.map(|(dtype, text, _)| {
            let (formula, x) = (text.parse::<Formula>().unwrap(), |_: &str| Some(Expr::placeholder(dtype, [48])));
            words(plain(dtype).epilogue(|acc| formula.build(acc, x)), "").rsplit(' ').next().unwrap().to_owned()
        });
        assert_eq!(digests, formulas.map(|(_, _, digest)| digest));
    }

    #[test]
    fn problems_that_differ_have_different_words() {
        let problems = [
            plain(DType::Bf16),
            plain(DType::Bf16).sparse([true, false]),
            plain(DType::Bf16).sparse([false, true]),
            plain(DType::Bf16).alpha(2),
            plain(DType::Bf16).batch_invariant(),
            plain(DType::Bf16).epilogue(|acc| acc.relu()),
            plain(DType::Bf16).epilogue(|acc| acc.gelu()),
            plain(DType::Bf16).output(DType::F32, [64, 48]),
            plain(DType::Bf16).output(DType::Bf16, Layout::from([64, 48]).at(1)),
            plain(DType::F32),
            plain(DType::F32).precision(Precision::Tf32),
            plain(DType::F32).precision(Precision::Native),
            plain(DType::F32).triangle(Triangle::Lower),
            plain(DType::C32),
            plain(DType::C32).conjugate([false, true]),
            Problem::new(DType::Bf16, [64, 32], [32, 48]),
            Problem::new(DType::Bf16, [2, 64, 32], [32, 48]),
        ];
        assert_eq!(problems.len(), HashSet::from(problems.map(|problem| words(problem, ""))).len());
    }
}
