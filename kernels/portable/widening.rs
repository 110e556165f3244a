//! The way of a quantised operand to any MMA: each thread of a copy through registers decodes its vectors before it
//! stores them, so that the stage holds an ordinary tile.

use super::feed::Feed;
use crate::ir::{Value, Variable};
use crate::problem::Language;
use crate::tile::decoder::Decoder;
use crate::tile::runs::Runs;
use crate::tile::{Frame, StagedOperand, Tensor, Work};

/// One thread's part in decoding one operand, for one piece of work.
pub struct Widening<'f> {
    staged: StagedOperand,
    runs: Runs,
    language: Language,
    tensor: Tensor<'f>,
    /// The row of the thread's first vector, and its K at the step that is loaded next.
    row: Value,
    depth: Variable,
    /// Each of its vectors, from the first.
    steps: Vec<[u32; 2]>,
}

/// The runs that make up the vectors of an operand, if it is quantised.
pub fn runs(staged: StagedOperand) -> Option<Runs> {
    let form = staged.form;
    form.encoding.map(|encoding| Runs { decoder: Decoder { encoding, to: form.dtype }, count: form.width() })
}

impl<'f> Widening<'f> {
    pub fn new(frame: &'f Frame<'f>, staged: StagedOperand, feed: &Feed<'_>, work: &Work) -> Option<Self> {
        let runs = runs(staged)?;
        let ([half, row], [first_row, depth]) = (staged.gate.locate(feed.origin[0]), staged.start(work));
        Some(Self {
            staged,
            runs,
            language: frame.spec.capabilities.language,
            tensor: staged.tensor(frame).at(work.member).half(half),
            row: first_row + row,
            depth: Variable::new(depth + feed.origin[1]),
            steps: feed.places().map(|place| place.step).collect(),
        })
    }

    /// The matrix of each vector of the step at `depth`, and its stored row and column there.
    fn positions(&self, depth: Value) -> impl Iterator<Item = (Tensor<'f>, [Value; 2])> {
        self.steps.iter().map(move |&[row, k]| {
            let [further, row] = self.staged.gate.locate(row);
            let (tensor, row, k) = (self.tensor.half(self.tensor.half + further), self.row + row, depth + k);
            (tensor.by_lines(), if tensor.form.inner == 1 { [row, k] } else { [k, row] })
        })
    }

    /// Starts loading the words of the next step.
    pub fn fetch(&self) -> Vec<Value> {
        let depth = self.depth.get();
        self.depth.set(depth + self.staged.extents[1]);
        self.positions(depth).flat_map(|(matrix, position)| self.runs.load(matrix, position)).collect()
    }

    /// The vectors of the step whose `words` were fetched last.
    pub fn vectors(&self, words: &[Value]) -> Vec<Vec<Value>> {
        let positions = self.positions(self.depth.get() - self.staged.extents[1]);
        let vector = |((_, [_, column]), words): ((_, [Value; 2]), _)| {
            self.runs.decoder.pack(&self.runs.weights(words, column), self.language)
        };
        positions.zip(words.chunks(self.runs.words() as usize)).map(vector).collect()
    }
}
