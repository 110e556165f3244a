//! A mixture-of-experts layer in two calls: `cargo run --example moe`. Each token goes to its two best experts, and
//! no row of the activations is copied on the way. The routing is worked out on the host here; a kernel could write
//! the same three arrays, since the calls read them from device memory.

use anygemm::{Device, Gemm, Pairs, bf16};
use approx::abs_diff_eq;

const TOKENS: usize = 100;
const EXPERTS: usize = 8;
/// The experts that each token goes to.
const TOP: usize = 2;
const WIDTH: usize = 64;
const HIDDEN: usize = 96;

/// A token's choice of one expert.
#[derive(Clone, Copy)]
struct Choice {
    token: usize,
    expert: usize,
    weight: f32,
}

fn main() -> anygemm::Result<()> {
    let device = Device::best()?;
    let tokens = numbers(TOKENS * WIDTH, 1);
    let (ups, downs) = (numbers(EXPERTS * 2 * HIDDEN * WIDTH, 2), numbers(EXPERTS * WIDTH * HIDDEN, 3));
    let x = device.upload(&tokens, [TOKENS, WIDTH])?;
    let router = device.upload(&numbers(EXPERTS * WIDTH, 4), [EXPERTS, WIDTH])?;
    let gate_and_up = device.upload(&ups, [EXPERTS, 2 * HIDDEN, WIDTH])?;
    let down = device.upload(&downs, [EXPERTS, WIDTH, HIDDEN])?;

    // The experts want the choices in their own order.
    let choices = route(&Gemm::new(&x, router.t()).compute::<f32>()?.to_vec()?);
    let (mut sorted, mut sizes) = (choices.clone(), [0; EXPERTS]);
    sorted.sort_by_key(|choice| choice.expert);
    choices.iter().for_each(|choice| sizes[choice.expert] += 1);
    let (rows, weights): (Vec<_>, Vec<_>) = sorted.iter().map(|choice| (choice.token as u32, choice.weight)).unzip();
    let (rows, weights) = (device.upload(&rows, [TOKENS * TOP])?, device.upload(&weights, [TOKENS * TOP])?);
    let counts = device.upload::<i32>(&sizes, [EXPERTS])?;

    let (mut hidden, mut y) = (device.zeros::<bf16>([TOKENS * TOP, HIDDEN])?, device.zeros::<f32>([TOKENS, WIDTH])?);
    let expand = Gemm::new(x.gather_rows(&rows), gate_and_up.t()).groups(&counts);
    expand.epilogue(|acc| acc.swiglu(Pairs::SideBySide)).run(&mut hidden)?;
    // Each token's row of y becomes the weighted sum of its experts' answers.
    let combine = Gemm::new(&hidden, down.t()).groups(&counts).epilogue(|acc| acc * weights.per_row());
    combine.scatter_rows(&rows).accumulate(0).run(&mut y)?;
    let y = y.to_vec()?;

    for (token, (found, choices)) in y.chunks(WIDTH).zip(choices.chunks(TOP)).enumerate() {
        let terms: Vec<_> = choices.iter().map(|&choice| terms(choice, &tokens, &ups, &downs)).collect();
        for (column, found) in found.iter().enumerate() {
            let terms = terms.iter().flat_map(|columns| &columns[column]);
            let (expected, size) = (terms.clone().sum::<f32>(), terms.map(|term| term.abs()).sum::<f32>());
            // Each hidden value is rounded to bf16's 8 bits.
            let is_right = abs_diff_eq!(*found, expected, epsilon = size / 256.0);
            assert!(is_right, "y[{token}, {column}] is {found}, not {expected}");
        }
    }
    println!("{device}: all {TOKENS}×{WIDTH} elements of y are right; the experts had {sizes:?} tokens");
    Ok(())
}

/// Each token's best experts, weighted by the softmax of their logits.
fn route(logits: &[f32]) -> Vec<Choice> {
    let choices = logits.chunks(EXPERTS).enumerate().flat_map(|(token, logits)| {
        let mut experts = Vec::from_iter(0..EXPERTS);
        experts.sort_by(|&one, &other| logits[other].total_cmp(&logits[one]));
        experts.truncate(TOP);
        let sum: f32 = experts.iter().map(|&expert| logits[expert].exp()).sum();
        experts.into_iter().map(move |expert| Choice { token, expert, weight: logits[expert].exp() / sum })
    });
    choices.collect()
}

/// On the host: for each column of the token's result, the terms that one choice adds to it.
fn terms(Choice { token, expert, weight }: Choice, tokens: &[bf16], ups: &[bf16], downs: &[bf16]) -> Vec<Vec<f32>> {
    let x = &tokens[token * WIDTH..][..WIDTH];
    let rows = ups[expert * 2 * HIDDEN * WIDTH..].chunks(WIDTH).take(2 * HIDDEN);
    let sums: Vec<f32> = rows.map(|row| row.iter().zip(x).map(|(w, x)| w.to_f32() * x.to_f32()).sum()).collect();
    let hidden = sums.iter().zip(&sums[HIDDEN..]).map(|(gate, up)| gate / (1.0 + (-gate).exp()) * up);
    let rows = downs[expert * WIDTH * HIDDEN..].chunks(HIDDEN).take(WIDTH);
    rows.map(|row| row.iter().zip(hidden.clone()).map(|(w, hidden)| weight * w.to_f32() * hidden).collect()).collect()
}

/// Random numbers from −0.5 to 0.5.
fn numbers(count: usize, seed: u64) -> Vec<bf16> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|_| bf16::from_f32(f32::from(rng.i8(..)) / 256.0)).collect()
}
