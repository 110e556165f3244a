//! The workspace for split-K and repacking. Calls that are sure to run one after another share one workspace; those of
//! another stream or of another graph get their own.

use std::sync::{Arc, Mutex, MutexGuard, Weak};
use std::thread::{self, ThreadId};

use kernels::problem::Result;
use kernels::schedule::geometry::COUNTER_BYTES;

use super::queue::{Capture, Queue, Resource};
use crate::cache::lock;
use crate::runtime::workspace::Limit;

/// How many streams keep a workspace.
const MAX_LANES: usize = 64;

/// A sequence of calls that never run at the same time.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Stream(usize),
    Thread(ThreadId),
    Graph(u64),
}

struct Workspace {
    lane: Lane,
    bytes: usize,
    memory: Weak<Resource>,
    /// The memory, if we own it. A graph owns its own workspace.
    owned: Option<Arc<Resource>>,
}

#[derive(Default)]
pub struct Workspaces {
    /// The workspaces, in order of last use.
    all: Mutex<Vec<Workspace>>,
    limit: Limit,
}

/// The right to queue work that uses a workspace. While it lives, no other thread's kernels can interleave.
pub struct Claim<'a> {
    pub memory: Arc<Resource>,
    _turn: MutexGuard<'a, Vec<Workspace>>,
}

impl Workspaces {
    /// The bytes of the workspaces that no graph owns.
    pub fn held(&self) -> usize {
        lock(&self.all).iter().filter(|workspace| workspace.owned.is_some()).map(|workspace| workspace.bytes).sum()
    }

    pub fn limit(&self) -> usize {
        self.limit.get()
    }

    pub fn set_limit(&self, bytes: usize) {
        let mut all = lock(&self.all);
        self.limit.set(bytes);
        all.retain(|workspace| workspace.bytes <= bytes);
    }

    pub fn claim(&self, queue: &Queue, capture: Option<&Capture>, bytes: usize) -> Result<Claim<'_>> {
        let lane = match capture {
            Some(capture) => Lane::Graph(capture.id),
            None if queue.stream.is_per_thread() => Lane::Thread(thread::current().id()),
            None => Lane::Stream(queue.stream.handle() as usize),
        };
        let mut all = lock(&self.all);
        self.limit.admit(bytes)?;
        let last = all.last().filter(|last| last.lane == lane && last.bytes >= bytes);
        if let Some(memory) = last.and_then(|last| last.owned.clone()) {
            return Ok(Claim { memory, _turn: all });
        }
        all.retain(|workspace| workspace.lane == lane || !matches!(workspace.lane, Lane::Graph(_)));
        let known = all.iter().position(|workspace| workspace.lane == lane).map(|index| all.remove(index));
        let held = known.as_ref().map_or(0, |known| known.bytes);
        let usable =
            known.filter(|known| known.bytes >= bytes).and_then(|known| Some((known.bytes, known.memory.upgrade()?)));
        let (bytes, memory) = match usable {
            Some(usable) => usable,
            None => {
                let bytes = self.limit.grown(held, bytes);
                let memory = queue.allocate(bytes)?;
                queue.zero(&memory, 0..COUNTER_BYTES)?;
                (bytes, memory)
            }
        };
        if all.len() >= MAX_LANES {
            all.remove(0);
        }
        all.push(Workspace {
            lane,
            bytes,
            memory: Arc::downgrade(&memory),
            owned: capture.is_none().then(|| memory.clone()),
        });
        Ok(Claim { memory, _turn: all })
    }
}
