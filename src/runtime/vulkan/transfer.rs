//! Fills device memory, and copies between it and the host's.

use std::sync::{Arc, Mutex};

use ash::vk;
use kernels::problem::Result;

use super::block::{Block, Memory, Usage};
use super::queue::{Command, MAX_SECONDS, Queue};
use crate::cache::lock;
use crate::runtime::process;

/// The most bytes that a command carries itself, so that their upload waits for nothing.
const MAX_INLINE: usize = 64 << 10;
/// The most bytes that pass through the staging block at once.
const MAX_STAGED: usize = 16 << 20;

pub struct Transfers {
    queue: Arc<Queue>,
    staging: Mutex<Option<Arc<Block>>>,
}

impl Transfers {
    pub fn new(queue: Arc<Queue>) -> Self {
        Self { queue, staging: Mutex::default() }
    }

    fn seconds(&self, bytes: usize) -> f64 {
        bytes as f64 / self.queue.context.gpu.properties.chip.bandwidth
    }

    /// Clears the first `bytes` of an allocation that has as many.
    pub fn zero(&self, to: Memory, bytes: usize) -> Result<()> {
        let (bytes, most) = (bytes.next_multiple_of(4), ((MAX_SECONDS / self.seconds(1)) as usize).next_multiple_of(4));
        self.queue.call(|recorder| {
            for start in (0..bytes).step_by(most) {
                let (device, length) = (&self.queue.context.device, most.min(bytes - start));
                let commands = recorder.next(Command::Transfer, self.seconds(length), start > 0)?;
                // SAFETY: the buffer is recording, and an allocation starts and ends at whole words.
                unsafe { device.cmd_fill_buffer(commands, to.buffer, to.start + start as u64, length as u64, 0) };
            }
            Ok(())
        })
    }

    /// Replaces all of an allocation with `data`, which is as long.
    pub fn write(&self, to: Memory, data: &[u8]) -> Result<()> {
        if (1..=MAX_INLINE).contains(&data.len()) {
            let mut words = data.to_vec();
            words.resize(data.len().next_multiple_of(4), 0);
            return self.queue.call(|recorder| {
                let commands = recorder.next(Command::Transfer, 0.0, false)?;
                // SAFETY: the buffer is recording, and an allocation starts and ends at whole words.
                unsafe { self.queue.context.device.cmd_update_buffer(commands, to.buffer, to.start, &words) };
                Ok(())
            });
        }
        (0..).step_by(MAX_STAGED).zip(data.chunks(MAX_STAGED)).try_for_each(|(start, piece)| {
            self.staged(piece.len(), |staging| {
                // SAFETY: the block is mapped and large enough, and no queued work uses it.
                unsafe { staging.mapped.copy_from_nonoverlapping(piece.as_ptr(), piece.len()) };
                self.copy(staging, [staging.memory, Memory { start: to.start + start, ..to }], piece.len())
            })
        })
    }

    /// Waits for the queue, and fills `to` from `offset` bytes into `from`, which has them.
    pub fn read(&self, from: Memory, offset: usize, to: &mut [u8]) -> Result<()> {
        if to.is_empty() {
            return self.queue.synchronize();
        }
        (from.start + offset as u64..).step_by(MAX_STAGED).zip(to.chunks_mut(MAX_STAGED)).try_for_each(
            |(start, piece)| {
                self.staged(piece.len(), |staging| {
                    self.copy(staging, [Memory { start, ..from }, staging.memory], piece.len())?;
                    // SAFETY: the block is mapped and large enough, and the copy into it has ended.
                    unsafe { staging.mapped.copy_to_nonoverlapping(piece.as_mut_ptr(), piece.len()) };
                    Ok(())
                })
            },
        )
    }

    /// Lends `work` a staging block of at least `bytes`. After a failure a copy may still use it, so it is not lent again.
    fn staged(&self, bytes: usize, work: impl FnOnce(&Arc<Block>) -> Result<()>) -> Result<()> {
        process::require_own_drivers()?;
        let mut staging = lock(&self.staging);
        let block = match staging.take().filter(|block| block.bytes >= bytes as u64) {
            Some(block) => block,
            None => {
                Block::new(&self.queue.context, bytes.max(MAX_INLINE).next_power_of_two() as u64, Usage::Host)?.into()
            }
        };
        work(&block).map(|()| *staging = Some(block))
    }

    /// Copies from or to the `staging` block, and waits for that.
    fn copy(&self, staging: &Arc<Block>, [from, to]: [Memory; 2], bytes: usize) -> Result<()> {
        let region = vk::BufferCopy { src_offset: from.start, dst_offset: to.start, size: bytes as u64 };
        self.queue.call(|recorder| {
            let commands = recorder.next(Command::Transfer, self.seconds(bytes), false)?;
            recorder.keep(staging.clone());
            // SAFETY: the buffer is recording, and both places have that many bytes.
            unsafe { self.queue.context.device.cmd_copy_buffer(commands, from.buffer, to.buffer, &[region]) };
            Ok(())
        })?;
        self.queue.synchronize()
    }
}
