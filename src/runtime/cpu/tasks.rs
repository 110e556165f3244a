//! Sizes the threads' tasks. Sizes follow from the shape alone, so results do not depend on the number of threads.

use kernels::problem::Product;
use kernels::problem::epilogue::Op;

use super::block::Block;
use super::kernel::THIN;

/// The rows and columns of a block. The largest that still gives [`TASKS`] blocks is used. Tall ones pack B less often.
const BLOCKS: [[usize; 2]; 5] = [[512, 512], [512, 256], [512, 128], [256, 128], [128, 128]];
const TASKS: usize = 64;
/// Integers are multiplied faster, so packing them is a larger share of a block's time.
const INTEGER_TASKS: usize = 16;
/// The elements of A, B and D in a block of several small matrices, which share the cost of setting it up.
const SMALL_MATRICES: usize = 1 << 15;
/// The multiply-adds that make it worth waking another thread.
pub const GRAIN: usize = 1 << 20;
/// The lines in a strip of a K-major operand.
const STRIP_LINES: usize = 64;
/// The bytes that a strip takes of each line that it cuts: a page, within which the processor prefetches.
const STRIP_BYTES: usize = 4096;
/// Up to this many rows, transposing B takes longer than multiplying it.
const FEW_ROWS: usize = 128;
/// Lines that are a multiple of this many bytes apart share one set of the cache.
const SET_BYTES: usize = 4096;

/// Whether B is better copied before `gemm` transposes it, element by element.
pub fn copies_b(product: &Product) -> bool {
    let ([m, n, _], b) = (product.sizes(), product.b);
    let crowded = b.packing.is_none()
        && b.form().inner == 0
        && b.strides[3].wrapping_mul(b.dtype.size()).is_multiple_of(SET_BYTES);
    crowded && m.min(n) > THIN && m <= FEW_ROWS
}

/// If a product has few rows or few columns: its large operand, and whether that is K-major.
pub fn thin(product: &Product) -> Option<(usize, bool)> {
    let [m, n, _] = product.sizes();
    let input = usize::from(m <= n);
    (m.min(n) <= THIN).then(|| (input, [product.a, product.b][input].form().inner != input))
}

/// The block size for a product with few rows or few columns.
pub fn strip(product: &Product) -> Option<[usize; 3]> {
    let ((input, along_k), [m, n, _]) = (thin(product)?, product.sizes());
    let half = m.max(n).div_ceil(2).next_multiple_of(STRIP_LINES);
    let mut size = [1, m, n];
    size[1 + input] = if along_k { STRIP_LINES } else { half.min(STRIP_BYTES / product.a.dtype.size()) };
    Some(size)
}

pub fn block_size(product: &Product, whole: Block) -> [usize; 3] {
    let sizes = BLOCKS.map(|[rows, columns]| [1, rows, columns]);
    let tasks = if product.a.dtype.is_integer() { INTEGER_TASKS } else { TASKS };
    let large = sizes.into_iter().find(|&size| whole.cut(size).count() >= tasks);
    let [_, rows, columns] = strip(product).or(large).unwrap_or(sizes[sizes.len() - 1]);
    let (method, [m, n, k]) = (product.method, product.sizes());
    let reduces =
        product.graph.nodes.iter().any(|node| node.along() != [false; 2] || matches!(node.op, Op::Total { .. }));
    let together = m <= rows && n <= columns && !reduces && method.ragged.is_none() && method.sparse.is_none();
    let together = together && product.encodings() == [None; 2];
    let elements = m.saturating_add(n).saturating_mul(k).saturating_add(m.saturating_mul(n));
    [if together { (SMALL_MATRICES / elements.max(1)).max(1) } else { 1 }, rows, columns]
}

/// The time of a block, in multiply-adds. Reading an operand costs about as much as a thin product.
pub fn work(product: &Product, block: Block) -> usize {
    let [matrices, rows, columns] = block.size;
    [matrices, rows.max(THIN), columns.max(THIN), product.sizes()[2]]
        .into_iter()
        .fold(1, |all, size| all.saturating_mul(size.max(1)))
}
