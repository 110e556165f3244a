//! Hands out device memory from large blocks. A driver takes long to allocate, and may allow only 4,096 allocations.
//!
//! All work runs in the order of one queue, so what is freed can be handed out again at once.

use std::ops::Range;
use std::sync::{Arc, Mutex};

use kernels::problem::{Error, Result};
use range_alloc::RangeAllocator;

use super::block::{Block, Memory, Usage};
use super::queue::Queue;
use crate::cache::lock;
use crate::runtime::process;

/// Every allocation starts at a multiple of this from its block's start, and has a multiple of it.
const ALIGNMENT: u64 = 256;
/// A new block doubles the pool, within these sizes. A larger request gets a block of its own size.
const LEAST_BLOCK: u64 = 4 << 20;
const MOST_BLOCK: u64 = 128 << 20;
/// Empty blocks are kept for later allocations, up to this share of the device's memory.
const KEPT_SHARE: u64 = 16;

pub struct Pool {
    queue: Arc<Queue>,
    blocks: Mutex<Vec<(Block, RangeAllocator<u64>)>>,
}

/// Memory of our own. It outlives the work that is queued on it.
pub struct Allocation {
    pool: Arc<Pool>,
    range: Range<u64>,
    pub memory: Memory,
    pub bytes: usize,
}

impl Pool {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { queue, blocks: Mutex::default() }
    }

    pub fn allocate(self: &Arc<Self>, bytes: usize) -> Result<Allocation> {
        let context = &self.queue.context;
        let largest = context.gpu.properties.largest_buffer / ALIGNMENT * ALIGNMENT;
        if bytes as u64 > largest {
            return Err(Error::cannot_allocate(context.id, bytes, &format!(", as a buffer has at most {largest}")));
        }
        let (length, mut blocks) = ((bytes as u64).max(1).next_multiple_of(ALIGNMENT), lock(&self.blocks));
        // A small allocation must not keep a huge block from being freed.
        let mut suitable = blocks.iter_mut().filter(|(block, _)| block.bytes <= MOST_BLOCK.max(2 * length));
        let found =
            suitable.find_map(|(block, ranges)| ranges.allocate_range(length).ok().map(|it| (block.at(it.start), it)));
        let (memory, range) = match found {
            Some(found) => found,
            None => {
                let usual = blocks.iter().map(|(block, _)| block.bytes).sum::<u64>().clamp(LEAST_BLOCK, MOST_BLOCK);
                let block = match Block::new(context, length.max(usual.min(largest)), Usage::Device) {
                    Err(Error::OutOfMemory(_)) => {
                        self.trim(&mut blocks, 0);
                        self.queue.synchronize()?;
                        Block::new(context, length, Usage::Device)?
                    }
                    block => block?,
                };
                let (memory, mut ranges) = (block.memory, RangeAllocator::new(0..block.bytes));
                let range = ranges.allocate_range(length).expect("the block is large enough");
                blocks.push((block, ranges));
                (memory, range)
            }
        };
        Ok(Allocation { pool: self.clone(), range, memory, bytes })
    }

    /// Frees the empty blocks beyond `kept` bytes, the oldest first, once the queued work is done.
    fn trim(&self, blocks: &mut Vec<(Block, RangeAllocator<u64>)>, kept: u64) {
        let mut idle: u64 = blocks.iter().filter(|(_, ranges)| ranges.is_empty()).map(|(block, _)| block.bytes).sum();
        let is_spare = |(block, ranges): &mut (Block, RangeAllocator<u64>)| {
            let is_spare = ranges.is_empty() && idle > kept;
            idle -= if is_spare { block.bytes } else { 0 };
            is_spare
        };
        blocks.extract_if(.., is_spare).for_each(|(block, _)| self.queue.release(Arc::new(block)));
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        if !process::has_inherited_drivers() {
            self.trim(&mut lock(&self.blocks), 0);
        }
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        // In a forked child, a thread that is gone may hold the lock.
        if process::has_inherited_drivers() {
            return;
        }
        let mut blocks = lock(&self.pool.blocks);
        let own = blocks.iter_mut().find(|(block, _)| block.memory.buffer == self.memory.buffer);
        let (_, ranges) = own.expect("a block stays while it has allocations");
        ranges.free_range(self.range.clone());
        if ranges.is_empty() {
            self.pool.trim(&mut blocks, self.pool.queue.context.gpu.properties.chip.memory / KEPT_SHARE);
        }
    }
}
