//! A caller's OpenCL kernel that multiplies through a header, at other sizes than those of the header's sample.

use anygemm::{DType, Expr, Layout, Pairs, Problem, Target, emit_header};
use opencl3::kernel::{ExecuteKernel, Kernel};
use opencl3::program::Program;

use crate::opencl::Caller;

/// Every leading dimension, the elements between two matrices, and those of a buffer.
const LD: usize = 120;
const STRIDE: usize = LD * LD;
const COUNT: usize = 2 * STRIDE;
const UNWRITTEN: f32 = 12345.0;
const TABLE_ROWS: i64 = 20;

/// Element `index` of A (0), B (1) or C (2).
fn element(matrix: usize, index: usize) -> f32 {
    ((index + matrix * COUNT) * 2_654_435_761 % 1009 % 5) as f32 - 2.0
}

/// Some are outside the table.
fn row(index: usize) -> i64 {
    (index as i64 * 7) % (TABLE_ROWS + 3) - 1
}

fn dot(k: usize, a: impl Fn(usize) -> usize, b: impl Fn(usize) -> usize) -> f32 {
    (0..k).map(|depth| element(0, a(depth)) * element(1, b(depth))).sum()
}

struct User {
    caller: Caller,
    kernel: Kernel,
    threads: usize,
}

impl User {
    /// A kernel that passes `arguments` to the header of `problem`. A second header shares its file.
    fn new(problem: &Problem, plan: &str, arguments: &str) -> Option<Self> {
        let caller = Caller::new(0)?;
        let plan = format!("tile=32x32x8,raster=2,{plan}").parse().unwrap();
        let [other, header] = ["other", "g"].map(|name| emit_header(name, problem, Target::OpenCl, plan).unwrap());
        let source = format!(
            "{}{}
             __kernel g_attributes void user(int m, int n, int k, __global float* a, __global float* b,
                 __global float* c, __global float* d, __global long* rows, __global float* message) {{
               __local g_shared shared;
               const long ld = {LD}, stride = {STRIDE};
               __constant char* error = g_multiply(&shared, m, n, k, {arguments}, get_group_id(0), get_num_groups(0));
               for (int at = 0; error && error[at]; at++) message[at] = error[at];
             }}",
            other.text(),
            header.text()
        );
        let program = Program::create_and_build_from_source(&caller.context, &source, "-Werror").unwrap();
        Some(Self { kernel: Kernel::create(&program, "user").unwrap(), threads: header.threads() as usize, caller })
    }

    /// All of D's buffer, and the header's message.
    fn run(&self, sizes: [i32; 3], groups: usize) -> (Vec<f32>, String) {
        let Self { caller, kernel, threads } = self;
        let filled = |matrix| caller.buffer(0, &(0..COUNT).map(|index| element(matrix, index)).collect::<Vec<_>>());
        let ([a, b, c], d) = ([0, 1, 2].map(filled), caller.buffer(0, &vec![UNWRITTEN; COUNT]));
        let (rows, message) =
            (caller.buffer(0, &(0..2 * LD).map(row).collect::<Vec<_>>()), caller.buffer(0, &[0.0; 200]));
        let mut launch = ExecuteKernel::new(kernel);
        // SAFETY: the arguments have the kernel's types, and the buffers hold every matrix that a test describes.
        unsafe {
            sizes.iter().for_each(|size| _ = launch.set_arg(size));
            launch.set_arg(&a).set_arg(&b).set_arg(&c).set_arg(&d).set_arg(&rows).set_arg(&message);
            launch.set_global_work_size(groups * threads).set_local_work_size(*threads);
            launch.enqueue_nd_range(&caller.queue).unwrap();
        }
        let letters = caller.read(&message, 200).into_iter().take_while(|&letter| letter != 0.0);
        (caller.read(&d, COUNT), letters.map(|letter| letter as u8 as char).collect())
    }

    /// `expected` gives the value for a matrix, a line and a place in it, or none where D has no element.
    fn check(&self, sizes: [usize; 3], expected: impl Fn([usize; 3]) -> Option<f32>) {
        for groups in [1, 3] {
            let (d, message) = self.run(sizes.map(|size| size as i32), groups);
            assert_eq!(message, "");
            for (index, found) in d.into_iter().enumerate() {
                let place = [index / STRIDE, index % STRIDE / LD, index % LD];
                assert_eq!(found, expected(place).unwrap_or(UNWRITTEN), "{sizes:?} on {groups} groups, at {place:?}");
            }
        }
    }
}

#[test]
fn a_column_major_header_takes_any_sizes_and_reads_no_c_while_beta_is_zero() {
    let columns = Layout::from([33, 33]).t();
    let problem =
        Problem::new(DType::F32, columns, columns).alpha(2).plus(1, DType::F32, columns).output(DType::F32, columns);
    let Some(user) = User::new(&problem, "swap=0", "a, ld, b, ld, m == 5 ? 0 : c, ld, d, ld, 2, m == 5 ? 0 : -3")
    else {
        return;
    };
    for [m, n, k] in [[1, 1, 1], [5, 40, 9], [91, 70, 35], [120, 33, 0], [0, 7, 7]] {
        user.check([m, n, k], |[matrix, j, i]| {
            let c = if m == 5 { 0.0 } else { element(2, j * LD + i) };
            (matrix == 0 && i < m && j < n).then(|| 2.0 * dot(k, |x| x * LD + i, |x| j * LD + x) - 3.0 * c)
        });
    }
}

#[test]
fn a_batch_gathers_its_rows_and_an_index_outside_is_reported_or_with_padding_gives_zeros() {
    let problem = Problem::new(DType::F32, [50, 32], [3, 32, 32]).gather_rows(DType::I64, [3, 64]);
    let arguments = format!("2, {TABLE_ROWS}, a, ld, b, ld, stride, rows, ld, d, ld, stride");
    let Some(strict) = User::new(&problem, "swap=0", &arguments) else { return };
    assert_eq!(strict.run([45, 72, 20], 1).1, "g: an index in rows is negative, or not below table_rows");
    let user = User::new(&problem.padding(), "swap=1", &arguments).unwrap();
    for [m, n, k] in [[1, 4, 4], [45, 72, 20]] {
        user.check([m, n, k], |[matrix, i, j]| {
            let chosen = row(matrix * LD + i);
            let depth = if (0..TABLE_ROWS).contains(&chosen) { k } else { 0 };
            (i < m && j < n).then(|| dot(depth, |x| chosen as usize * LD + x, |x| matrix * STRIDE + x * LD + j))
        });
    }
}

#[test]
fn an_epilogue_keeps_its_numbers_and_takes_its_matrices_in_pairs() {
    for pairs in [Pairs::SideBySide, Pairs::Interleaved] {
        let problem = Problem::new(DType::F32, [33, 33], [33, 66]).epilogue(|acc| {
            let [first, second] = (acc + Expr::placeholder(DType::F32, [66])).halves(pairs);
            first * 0.5 - second
        });
        let Some(user) = User::new(&problem, "swap=0", "a, ld, b, ld, c, d, ld") else { return };
        let [m, n, k] = [37, 86, 11];
        user.check([m, n, k], |[matrix, i, j]| {
            let biased = |j: usize| dot(k, |x| i * LD + x, |x| x * LD + j) + element(2, j);
            let [first, second] = if pairs == Pairs::Interleaved { [2 * j, 2 * j + 1] } else { [j, j + n / 2] };
            (matrix == 0 && i < m && j < n / 2).then(|| biased(first) * 0.5 - biased(second))
        });
        assert!(user.run([4, 7, 4], 1).1.contains("n must be even"));
    }
}

#[test]
fn misuse_returns_one_line_and_writes_nothing() {
    let problem = Problem::new(DType::F32, [32, 32], [32, 32]).epilogue(|acc| acc.softmax());
    let Some(user) = User::new(&problem, "swap=0", "a + (m == 3), ld, b, ld, d, ld") else { return };
    let faults = [
        ([-1, 4, 4], "g: m must be from 0 to 2000000000"),
        ([3, 4, 4], "g: a must be aligned to 16 bytes"),
        ([4, 4, 124], "g: lda must be at least k"),
        ([4, 4, 6], "g: k must be a multiple of 4, to keep a aligned"),
        ([4, 36, 4], "g: n must be from 1 to 32, since a tile reduces whole rows"),
    ];
    for (sizes, expected) in faults {
        let (d, message) = user.run(sizes, 1);
        assert_eq!(message, expected);
        assert!(d.iter().all(|&value| value == UNWRITTEN), "{sizes:?}");
    }
    user.check([40, 8, 0], |[matrix, i, j]| (matrix == 0 && i < 40 && j < 8).then_some(0.125));
}

#[test]
fn a_value_that_does_not_fit_an_integer_output_is_reported() {
    let problem =
        Problem::new(DType::F32, [32, 32], [32, 32]).alpha(2).epilogue(|acc| acc).output(DType::I32, [32, 32]);
    let Some(user) = User::new(&problem, "swap=0", "a, ld, b, ld, (__global int*)d, ld, m == 8 ? 1e12f : 1") else {
        return;
    };
    assert_eq!([4, 8].map(|m| user.run([m, 4, 8], 1).1), ["", "g: a value does not fit the type of d"]);
}
