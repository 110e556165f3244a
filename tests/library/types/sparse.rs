//! 2:4 matrices: the compressor, and products with either operand sparse.

use anygemm::DType::{self, *};
use anygemm::{Device, Gemm, Layout, Pairs, Plan, Precision, Problem, Sparse, Target, bf16, emit, f16, matmul};
use testkit::needs::devices;
use testkit::{Case, Host, assert_error, strided};

use super::ways::{check, check_with_intel};

fn sum(dtype: DType) -> DType {
    if dtype == I8 { I32 } else { F32 }
}

fn plain(case: Case, input: usize) -> Case {
    let output = sum(case.a.dtype);
    case.sparse(input).gives_product(output)
}

#[test]
fn either_operand_may_be_sparse_in_each_type_and_i8_beside_u8() {
    let case = |(dtype, input)| plain(Case::exact([dtype; 2], [72, 80, 336]), input);
    check_with_intel(&[(Bf16, 0), (I8, 1)].map(case));
    check(&[(Bf16, 1), (F16, 0), (F16, 1), (I8, 0)].map(case));
    check(&[plain(Case::exact([U8, I8], [72, 80, 336]), 1)]);
}

#[test]
fn sizes_may_be_odd_and_k_may_be_0() {
    let case = |(dtype, input, sizes)| plain(Case::exact([dtype; 2], sizes), input);
    check(&[(F16, 0, [17, 9, 131]), (F16, 0, [3, 9, 3]), (I8, 1, [1, 23, 65]), (Bf16, 1, [5, 7, 0])].map(case));
}

#[test]
fn sparse_weights_take_strided_activations() {
    let case = |(dtype, activations)| {
        plain(Case::operands(Host::exact(dtype, activations, 1), Host::exact(dtype, [192, 40], 2)), 1)
    };
    check(&[(F16, strided([24, 192], [600, 3], 1)), (I8, strided([24, 192], [1, 48], 16))].map(case));
}

#[test]
fn batches_broadcast_on_the_sparse_and_on_the_dense_side() {
    let case = |(dtype, input, a, b): (_, _, [usize; 2], [usize; 2])| {
        let b = Host::exact(dtype, Layout::from([b[0], b[1], 24, 144]).t(), 2);
        plain(Case::operands(Host::exact(dtype, [a[0], a[1], 20, 144], 1), b), input)
    };
    check(&[(Bf16, 0, [2, 3], [1, 1]), (Bf16, 0, [1, 1], [2, 3]), (I8, 1, [2, 1], [1, 3])].map(case));
}

#[test]
fn gates_pair_the_columns_of_a_sparse_product_in_both_ways() {
    let gates = [(F16, 1, Pairs::SideBySide), (I8, 1, Pairs::Interleaved), (Bf16, 0, Pairs::Interleaved)];
    check(&gates.map(|(dtype, input, pairs)| {
        let case = Case::exact([dtype; 2], [24, 44, 144]).sparse(input).epilogue(&[], move |acc, _| {
            let [first, second] = acc.halves(pairs);
            vec![first * 3 - second]
        });
        let product = case.product();
        case.gives(Host::new(sum(dtype), [24, 22], |[.., row, pair]| {
            let columns = if pairs == Pairs::SideBySide { [pair, 22 + pair] } else { [2 * pair, 2 * pair + 1] };
            product.get([0, 0, row, columns[0]]) * 3.0 - product.get([0, 0, row, columns[1]])
        }))
    }));
}

#[test]
fn a_sparse_product_takes_a_k_split_and_a_matrix_in_its_epilogue() {
    let bias = Host::exact(F32, [40], 3);
    let case = Case::exact([Bf16; 2], [24, 40, 1040]).sparse(1).plus(2.0, bias.clone()).plan("split=3");
    check(&[case.gives_each(Bf16, |acc, at| acc + 2.0 * bias.get(at))]);
}

#[test]
fn the_compressor_names_the_first_row_and_column_at_fault() {
    let mut data = [0i8; 2 * 3 * 10];
    [14, 15, 17, 20, 21, 22].into_iter().for_each(|at| data[30 + at] = -128);
    for device in devices() {
        let batch = device.upload(&data, [2, 3, 10]).unwrap();
        assert_error!(Sparse::compress(&batch), Invalid, "matrix 1", "row 1, column 7", "prune");
        assert_error!(Sparse::compress(batch.view().batch(1).unwrap()), Invalid, "3×10", "row 1, column 7");
        assert_error!(Sparse::compress(&device.zeros::<u8>([2, 4]).unwrap()), Unsupported, "u8", "bf16, f16 or i8");
    }
}

#[test]
fn pruning_keeps_the_two_largest_of_four_and_the_earlier_of_equals() {
    let given = [1.0, -4.0, 3.0, 2.0, 5.0, -5.0, 5.0, 5.0, 0.0, 0.0, 0.0, 7.0, 1.0, 2.0, -3.0].map(f16::from_f32);
    let kept = [0.0, -4.0, 3.0, 0.0, 5.0, -5.0, 0.0, 0.0, 0.0, 0.0, 0.0, 7.0, 0.0, 2.0, -3.0].map(f16::from_f32);
    for device in devices() {
        let pruned = Sparse::prune(&device.upload(&given, [1, 15]).unwrap()).unwrap();
        assert_eq!(pruned.decompress().unwrap().to_vec().unwrap(), kept, "{device}");
    }
}

#[test]
fn decompressing_gives_back_what_was_compressed() {
    let thinned = Case::operands(Host::exact(I8, [3, 19, 70], 1), Host::exact(I8, [70, 1], 2)).sparse(0);
    let bytes: &[i8] = bytemuck::cast_slice(&thinned.a.bytes[..3 * 19 * 70]);
    let halves: Vec<_> = bytes.iter().map(|&byte| f16::from(byte)).collect();
    for device in devices() {
        let sparse = Sparse::compress(&device.upload(bytes, [3, 19, 70]).unwrap()).unwrap();
        assert_eq!((sparse.shape(), &*sparse.decompress().unwrap().to_vec().unwrap()), (&[3, 19, 70][..], bytes));
        let sparse = Sparse::compress(&device.upload(&halves, [3, 19, 70]).unwrap()).unwrap();
        assert_eq!(sparse.decompress().unwrap().to_vec().unwrap(), halves, "{device}");
    }
}

#[test]
fn sparsity_across_k_two_sparse_operands_and_rebinding_to_a_dense_one_are_refused() {
    let dense = Device::cpu().zeros::<bf16>([8, 8]).unwrap();
    let sparse = Sparse::compress(&dense).unwrap();
    assert_error!(matmul(&dense, &sparse), Invalid, "B is sparse across K", "sparse.t()");
    assert_error!(matmul(sparse.t(), &dense), Invalid, "A is sparse across K");
    assert_error!(matmul(&sparse, sparse.t()), Invalid, "both sparse", "decompress");
    assert_error!(Gemm::new(&sparse, &dense).prepare().unwrap().rebind(Gemm::new(&dense, &dense)), Invalid, "sparse");
}

#[test]
fn rebinding_takes_the_indices_of_the_new_weights() {
    for site in crate::sites::Site::all() {
        let upload = |row: [i8; 4]| site.device.upload(&row, [1, 4]).unwrap();
        let [old, new] = [[1, 1, 0, 0], [0, 2, 0, 3]].map(|row| Sparse::compress(&upload(row)).unwrap());
        let (x, mut d) = (upload([1, 10, 20, 100]), site.device.zeros::<i32>([1, 1]).unwrap());
        let prepared = site.quick(Gemm::new(&x, old.t())).prepare().unwrap();
        prepared.rebind(Gemm::new(&x, new.t())).unwrap().run(&mut d).unwrap();
        assert_eq!(d.to_vec().unwrap(), [320], "{site}");
    }
}

#[test]
fn only_a_sparse_operand_gets_a_sparse_instruction() {
    let is_sparse = |problem: &Problem, target| {
        let source = emit(problem, target, Plan::default()).unwrap();
        ["mma.sp", "mma_async.sp"].iter().any(|instruction| source.text().contains(instruction))
    };
    for target in [Target::Sm80, Target::Sm90a] {
        let large = |dtype| Problem::new(dtype, [4096, 4096], Layout::from([4096, 4096]).t());
        for dtype in [Bf16, F16, I8] {
            assert!(!is_sparse(&large(dtype), target), "{dtype} on {target}");
            assert!(is_sparse(&large(dtype).sparse([true, false]), target), "{dtype} on {target}");
            assert!(is_sparse(&large(dtype).sparse([false, true]), target), "{dtype} on {target}");
        }
        for problem in [large(E4m3), large(Ci8), large(F32).precision(Precision::Tf32)] {
            assert!(!is_sparse(&problem, target), "{problem:?} on {target}");
        }
    }
}
