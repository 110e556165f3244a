//! An epilogue as plain data: nodes in an order in which each follows its operands, and what is stored of them.

use std::ops::{self, Add, BitOr};

use super::cast::Cast;
use super::functions::Function;
use super::reduction::{Combine, Merge};
use crate::problem::dtype::DType;
use crate::problem::slot::Slot;

/// A node's index.
pub type Id = usize;

/// The axes of the product along which a value can differ. It is computed and stored once along the others.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Varies {
    pub batch: bool,
    /// Whether the value differs from row to row, and from column to column.
    pub axes: [bool; 2],
}

impl Varies {
    pub const NEVER: Self = Self { batch: false, axes: [false; 2] };
    pub const BY_MATRIX: Self = Self { batch: true, axes: [false; 2] };
    pub const BY_ROW: Self = Self { batch: true, axes: [true, false] };
    pub const BY_COLUMN: Self = Self { batch: true, axes: [false, true] };
    pub const BY_ELEMENT: Self = Self { batch: true, axes: [true; 2] };

    /// The position that holds the value for `position`.
    pub fn project<T: Copy + From<u32>>(self, position: [T; 2]) -> [T; 2] {
        [0, 1].map(|axis| if self.axes[axis] { position[axis] } else { 0.into() })
    }

    /// The value's shape in a product of `shape`.
    pub fn shape(self, shape: [usize; 4]) -> [usize; 4] {
        let varies = [self.batch, self.batch, self.axes[0], self.axes[1]];
        std::array::from_fn(|axis| if varies[axis] { shape[axis] } else { 1 })
    }
}

impl BitOr for Varies {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self { batch: self.batch | other.batch, axes: [0, 1].map(|axis| self.axes[axis] | other.axes[axis]) }
    }
}

/// The number of a row or of a column in the user's product.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Index {
    Row,
    Column,
    /// Under a gate: the column of one half of a pair, whose halves are neighbours or lie N/2 apart.
    Paired {
        half: u32,
        is_interleaved: bool,
    },
}

impl Index {
    /// Its value at a position of the graph, which has so many `columns`.
    pub fn at<T: Copy + From<u32> + Add<Output = T>>(self, [row, column]: [T; 2], columns: impl FnOnce() -> T) -> T {
        match self {
            Self::Row => row,
            Self::Paired { half, is_interleaved: true } => column + column + half.into(),
            Self::Column | Self::Paired { half: 0, .. } => column,
            Self::Paired { .. } => column + columns(),
        }
    }
}

/// In a gated graph every matrix is half as wide as the user's product, and `half` says which of a pair is meant.
/// Every node is real: of a complex matrix or product, `half` picks the real or the imaginary part.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// A·B.
    Accumulator {
        half: u32,
    },
    /// One of the call's scalars, by index.
    Scalar(usize),
    Load {
        slot: Slot,
        half: u32,
    },
    Index(Index),
    /// The column of each row's largest element. Its operands are the halves of a value and then their columns. Only a
    /// stated graph has it, since its nodes depend on their type.
    Argmax,
    Apply(Function),
    /// An element-wise function of i64, for which a result that passes 64 bits is a fault.
    Checked(Function),
    Cast(Cast),
    /// Converts its operand to this node's type: the nearest float, or the same whole number.
    Convert,
    /// Converts to an output's integer type. It is a fault if that type cannot hold the rounded number.
    Fit {
        output: usize,
    },
    /// A sum of residues, modulo its second operand. The third is ⌊(2³² − 1) / that⌋. Only an emulated product has it.
    Residue,
    /// Joins its operands as the real and the imaginary part of a number. Only a store reads it.
    Complex,
    /// A partial reduction: combines its operands `along` the marked axes, over the *part* of the product that a warp
    /// or a CPU thread holds. What lies outside the product is left out.
    Partial {
        combine: Combine,
        along: [bool; 2],
    },
    /// Completes a reduction: merges a state, whose words are its operands, over all parts. [`Op::Word`] reads it.
    Total {
        merge: Merge,
        along: [bool; 2],
    },
    /// One word of its operand, a total.
    Word(usize),
    /// The product of its first two operands. The second is the same in a whole part, and follows from the third, a
    /// total, and from that part's state; so the first can be stored before the second is known.
    Weighted,
    /// One word of the state that this position's part gave to its operand, a total.
    Part(usize),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Node {
    pub op: Op,
    pub operands: Vec<Id>,
    pub varies: Varies,
    /// The type it is computed in: f32, f64, i32, u32 or i64. Its operands have the same, unless it converts them.
    pub dtype: DType,
}

impl Node {
    /// The axes that an [`Op::Partial`] or an [`Op::Total`] reduces.
    pub fn along(&self) -> [bool; 2] {
        if let Op::Partial { along, .. } | Op::Total { along, .. } = self.op { along } else { [false; 2] }
    }
}

/// A node's value goes to one of the call's outputs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Store {
    pub output: usize,
    pub half: u32,
    pub value: Id,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Graph {
    pub nodes: Vec<Node>,
    pub stores: Vec<Store>,
    /// Whether the product's columns are taken in pairs.
    pub gated: bool,
}

impl Graph {
    /// Adds a node, unless an equal one is there.
    pub fn add(&mut self, op: Op, operands: &[Id], varies: Varies) -> Id {
        let dtype = operands.first().map_or(DType::F32, |&operand| self[operand].dtype);
        self.insert(Node { op, operands: operands.into(), varies, dtype })
    }

    pub fn insert(&mut self, node: Node) -> Id {
        self.nodes.iter().position(|other| *other == node).unwrap_or_else(|| {
            self.nodes.push(node);
            self.nodes.len() - 1
        })
    }

    /// Adds a node that varies wherever an operand does.
    pub fn elementwise(&mut self, op: Op, operands: &[Id]) -> Id {
        self.add(op, operands, operands.iter().fold(Varies::NEVER, |all, &id| all | self[id].varies))
    }

    pub fn apply(&mut self, function: Function, operands: &[Id]) -> Id {
        self.elementwise(Op::Apply(function), operands)
    }

    /// Whether any value is combined along rows, columns or the batch.
    pub fn reduces(&self) -> bool {
        self.nodes.iter().any(|node| matches!(node.op, Op::Partial { .. } | Op::Total { .. } | Op::Argmax))
    }

    /// How many products a tile holds side by side.
    pub fn halves(&self) -> u32 {
        1 + u32::from(self.gated)
    }

    /// Whether an output has a value for each element.
    pub fn is_whole(&self, output: usize) -> bool {
        self.stores.iter().any(|store| store.output == output && self[store.value].varies == Varies::BY_ELEMENT)
    }

    /// Whether an output's value has an imaginary part.
    pub fn is_complex(&self, output: usize) -> bool {
        self.stores.iter().any(|store| store.output == output && self[store.value].op == Op::Complex)
    }

    /// The nodes that a store writes: a value, or its two parts.
    pub fn parts<'a>(&'a self, store: &'a Store) -> &'a [Id] {
        let node = &self[store.value];
        if node.op == Op::Complex { &node.operands } else { std::slice::from_ref(&store.value) }
    }

    /// For each node, whether `id` needs it or is it.
    pub fn needed_by(&self, id: Id) -> Vec<bool> {
        let mut needed = vec![false; self.nodes.len()];
        needed[id] = true;
        for id in (0..=id).rev() {
            self[id].operands.iter().for_each(|&operand| needed[operand] |= needed[id]);
        }
        needed
    }

    /// The type in which an output's value is computed.
    pub fn value_type(&self, output: usize) -> DType {
        let store = self.stores.iter().find(|store| store.output == output).expect("every output is stored");
        self[store.value].dtype
    }

    /// Whether an output is computed as whole numbers.
    pub fn is_exact(&self, output: usize) -> bool {
        let mut stores = self.stores.iter().filter(|store| store.output == output);
        let source = |id: Id| if matches!(self[id].op, Op::Fit { .. }) { self[id].operands[0] } else { id };
        stores.all(|store| self[source(self.parts(store)[0])].dtype.is_integer())
    }

    /// The bytes of the widest type that a node has, and at least 4.
    pub fn number_bytes(&self) -> u32 {
        self.nodes.iter().map(|node| node.dtype.bytes()).fold(4, u32::max)
    }

    /// A property of every node, each from its node and the properties of those before it.
    pub fn derive<T>(&self, mut of: impl FnMut(Id, &Node, &[T]) -> T) -> Vec<T> {
        let mut all = Vec::with_capacity(self.nodes.len());
        for (id, node) in self.nodes.iter().enumerate() {
            all.push(of(id, node, &all));
        }
        all
    }
}

impl ops::Index<Id> for Graph {
    type Output = Node;

    fn index(&self, id: Id) -> &Node {
        &self.nodes[id]
    }
}

/// An epilogue before its nodes are given types. It tells whether two calls state the same one.
#[derive(Debug, Default, PartialEq, Eq, Hash)]
pub struct Stated {
    pub graph: Graph,
    /// A bit for each number that an i32 holds, and one for each that is negative. A product of floats has none.
    pub small_integers: u32,
    pub negatives: u32,
}
