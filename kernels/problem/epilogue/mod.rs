//! What happens to a finished accumulator: a [`Graph`] of element-wise functions, reductions and stores.
//!
//! Nodes are written once, on [`real`] numbers, for every GPU and the CPU: [`functions`](mod@functions), [`cast`],
//! [`reduction`], [`softmax`] and [`argmax`](mod@argmax). A [`Partition`] divides a graph among kernels.

mod argmax;
mod cast;
mod checks;
mod functions;
mod graph;
mod host;
mod partition;
mod real;
mod reduction;
mod softmax;

pub use self::argmax::argmax;
pub use self::cast::{Cast, Rounding};
pub use self::checks::{checked_on_host, fit_on_host, float_bounds};
pub use self::functions::{Function, function_table};
pub use self::graph::{Graph, Id, Index, Node, Op, Stated, Store, Varies};
pub use self::host::Host;
pub use self::partition::{Partition, Step, StepKind, can_weigh_later, is_row_total};
pub use self::real::{Number, Real};
pub use self::reduction::{Combine, Merge, Reduction};
pub use self::softmax::Softmax;
