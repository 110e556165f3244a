//! A quantised matrix in each role that a dense one has.

use anygemm::{F8E4M3, Format, Gemm, Layout, Pairs, bf16, f16};

use super::harness::{activations, assert_near, dot, in_each_way, times, upload};
use super::sample::{ACT_ORDER, ASYMMETRIC, BLOCK_FP8, Kind, Sample};
use crate::ways::Way;

const KINDS: [Kind; 4] = [Kind::Gguf(Format::Q5K), Kind::Awq(ASYMMETRIC), ACT_ORDER, BLOCK_FP8];
const K: usize = 256;

/// Does `work` for each kind in each way, with a batch of so many matrices and rows.
fn each(shape: [usize; 2], forces: bool, work: impl Fn(&Sample, &anygemm::Quantised, &Way) + Sync) {
    let samples = KINDS.map(|kind| Sample::new(kind, [shape[0], shape[1], K]));
    in_each_way::<bf16, _>(&samples, forces, |sample, way| work(sample, &sample.upload(&way.site.device), way));
}

fn slices(rows: &[Vec<f64>]) -> impl Iterator<Item = &[f64]> + Clone {
    rows.iter().map(Vec::as_slice)
}

#[test]
fn weights_may_be_the_left_operand() {
    each([1, 45], true, |sample, w, way| {
        let x = activations(21, K);
        let expected = times((0..45).map(|row| sample.row(row)), slices(&x));
        way.check::<bf16>(Gemm::new(w, upload::<bf16>(way, &x, [21, K]).t()), &expected, sample.kind);
    });
}

#[test]
fn the_sum_may_run_down_the_rows_as_for_gradients() {
    each([1, 72], false, |sample, w, way| {
        let (x, columns) = (
            activations(21, 72),
            Vec::from_iter((0..K).map(|k| Vec::from_iter((0..72).map(|row| sample.row(row)[k])))),
        );
        let dense = upload::<bf16>(way, &x, [21, 72]);
        way.check::<bf16>(Gemm::new(&dense, w), &times(slices(&x), slices(&columns)), sample.kind);
        if !way.site.is_opencl() {
            way.check::<bf16>(Gemm::new(w.t(), dense.t()), &times(slices(&columns), slices(&x)), sample.kind);
        }
    });
}

#[test]
fn rows_can_be_sliced_from_one_matrix_of_a_batch() {
    each([3, 150], true, |sample, w, way| {
        let (x, part) = (activations(5, K), w.batch(2).unwrap().rows(107..141).unwrap());
        let expected = times(slices(&x), (407..441).map(|row| sample.row(row)));
        way.check::<bf16>(Gemm::new(&upload::<bf16>(way, &x, [5, K]), part.t()), &expected, sample.kind);
    });
}

#[test]
fn a_gate_pairs_rows_side_by_side_or_interleaved() {
    each([1, 80], true, |sample, w, way| {
        let x = activations(18, K);
        for (pairs, [step, apart]) in [(Pairs::SideBySide, [1, 40]), (Pairs::Interleaved, [2, 1])] {
            let gated = |x: &[f64], pair: usize| {
                dot(x, sample.row(pair * step)) - 2.0 * dot(x, sample.row(pair * step + apart))
            };
            let expected = Vec::from_iter(x.iter().flat_map(|x| (0..40).map(|pair| gated(x, pair))));
            let dense = upload::<bf16>(way, &x, [18, K]);
            let gemm = Gemm::new(&dense, w.t()).epilogue(|acc| {
                let [first, second] = acc.halves(pairs);
                first - second * 2.0
            });
            way.check::<bf16>(gemm, &expected, (sample.kind, pairs));
        }
    });
}

#[test]
fn each_group_of_rows_meets_its_own_expert() {
    each([4, 40], false, |sample, w, way| {
        let (x, sizes) = (activations(41, K), [3, 0, 37, 1]);
        let experts = sizes.iter().enumerate().flat_map(|(expert, &size)| std::iter::repeat_n(expert, size as usize));
        let row = |(x, expert): (&Vec<f64>, usize)| times([&x[..]], (0..40).map(|row| sample.row(40 * expert + row)));
        let expected = Vec::from_iter(x.iter().zip(experts).flat_map(row));
        let (dense, sizes) = (upload::<bf16>(way, &x, [41, K]), way.site.device.upload::<i32>(&sizes, [4]).unwrap());
        way.check::<bf16>(Gemm::new(&dense, w.t()).groups(&sizes), &expected, sample.kind);
    });
}

#[test]
fn indices_choose_the_matrices_of_a_batch() {
    each([3, 24], false, |sample, w, way| {
        let (x, chosen) = (activations(4, K), [2, 0]);
        let matrix = |(x, expert): (&[Vec<f64>], i32)| {
            times(slices(x), (0..24).map(|row| sample.row(24 * expert as usize + row)))
        };
        let expected = Vec::from_iter(x.chunks(2).zip(chosen).flat_map(matrix));
        let (dense, chosen) = (upload::<bf16>(way, &x, [2, 2, K]), way.site.device.upload(&chosen, [2]).unwrap());
        way.check::<bf16>(Gemm::new(&dense, w.gather_batch(&chosen).t()), &expected, sample.kind);
    });
}

#[test]
fn gathered_rows_are_embeddings_and_operands() {
    each([1, 50], false, |sample, w, way| {
        let (tokens, x) = ([49_i64, 0, 7, 7, 31], activations(6, K));
        let (rows, indices) =
            (tokens.iter().map(|&token| sample.row(token as usize)), way.site.device.upload(&tokens, [5]).unwrap());
        let found = w.gather_rows(&indices).dequantise::<f32>().unwrap().to_vec().unwrap();
        assert_near(
            &found,
            &Vec::from_iter(rows.clone()).concat(),
            1e-7,
            &format!("{:?} on {}", sample.kind, way.site),
        );
        let dense = upload::<bf16>(way, &x, [6, K]);
        way.check::<bf16>(Gemm::new(&dense, w.gather_rows(&indices).t()), &times(slices(&x), rows), sample.kind);
    });
}

#[test]
fn a_batch_invariant_row_has_the_same_bits_alone_and_among_others() {
    each([1, 72], false, |sample, w, way| {
        let x = upload::<bf16>(way, &activations(70, K), [70, K]);
        let first = |m: usize| {
            let gemm = way.site.aim(Gemm::new(x.view().rows(..m).unwrap(), w.t()).batch_invariant(), "");
            gemm.compute::<f32>().unwrap().to_vec().unwrap()[..72].to_vec()
        };
        // The CPU has no such mode.
        if way.site.device.target().is_some() && (!way.site.is_opencl() || testkit::needs::runs_slow_cases()) {
            assert_eq!(first(1), first(70), "{:?} on {}", sample.kind, way.site);
        }
    });
}

#[test]
fn plain_bytes_multiply_with_16_bit_activations_in_any_layout() {
    let layouts: [Layout; 4] =
        [Layout::from([48, 80]).t(), [80, 48].into(), Layout::from([35, 77]).t(), Layout::from([77, 35]).at(1)];
    in_each_way::<f16, _>(&layouts, false, |&layout, way| {
        let (&[k, n], &[down, along], device) = (layout.shape(), layout.strides(), &way.site.device) else {
            unreachable!()
        };
        let bytes = Vec::from_iter((0..layout.span()).map(|at| (at * 37 % 256) as u8));
        let columns = |value: &dyn Fn(u8) -> f64| {
            Vec::from_iter(
                (0..n).map(|n| Vec::from_iter((0..k).map(|k| value(bytes[layout.offset() + k * down + n * along])))),
            )
        };
        let (x, finite) = (activations(19, k), |byte: u8| F8E4M3::from_bits(byte & 0xfe));
        let dense = upload::<f16>(way, &x, [19, k]);
        let integers = device.upload::<i8>(bytemuck::cast_slice(&bytes), layout).unwrap();
        way.check::<f16>(
            Gemm::new(&dense, &integers),
            &times(slices(&x), slices(&columns(&|byte| byte.cast_signed().into()))),
            layout,
        );
        if !way.site.is_opencl() {
            let floats = device.upload(&Vec::from_iter(bytes.iter().copied().map(finite)), layout).unwrap();
            let expected = times(slices(&columns(&|byte| finite(byte).to_f64())), slices(&x));
            way.check::<f16>(Gemm::new(floats.t(), dense.t()), &expected, layout);
        }
    });
}
