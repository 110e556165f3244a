//! The scratch memory of K splits and repacking. Calls that are sure to run one after another share one workspace;
//! those of another thread's stream or of another graph get their own.

use std::sync::{Arc, Mutex, MutexGuard};
use std::thread::{self, ThreadId};

use super::queue::{Capture, Queue, Resource};
use crate::Result;
use crate::cache::lock;
use crate::kernels::COUNTER_BYTES;

/// How many threads of a per-thread stream keep a workspace.
const MAX_LANES: usize = 64;

/// A sequence of calls that never run at the same time.
#[derive(Clone, Copy, PartialEq)]
enum Lane {
    Stream,
    Thread(ThreadId),
    Graph(u64),
}

struct Workspace {
    lane: Lane,
    bytes: usize,
    memory: Arc<Resource>,
}

/// In order of last use.
#[derive(Default)]
pub struct Workspaces(Mutex<Vec<Workspace>>);

/// The right to queue work that uses the last workspace. While it lives, no other thread's passes can come between.
pub struct Claim<'a>(MutexGuard<'a, Vec<Workspace>>);

impl Claim<'_> {
    pub fn memory(&self) -> &Arc<Resource> {
        &self.0.last().expect("a claim has a workspace").memory
    }
}

impl Workspaces {
    pub fn claim(&self, queue: &Queue, capture: Option<&Capture>, bytes: usize) -> Result<Claim<'_>> {
        let lane = match capture {
            Some(capture) => Lane::Graph(capture.id),
            None if queue.is_per_thread() => Lane::Thread(thread::current().id()),
            None => Lane::Stream,
        };
        let mut all = lock(&self.0);
        // A graph keeps its own workspace alive.
        all.retain(|workspace| workspace.lane == lane || !matches!(workspace.lane, Lane::Graph(_)));
        let known = all.iter().position(|workspace| workspace.lane == lane).map(|index| all.remove(index));
        let workspace = match known.filter(|workspace| workspace.bytes >= bytes) {
            Some(workspace) => workspace,
            None => {
                let memory = queue.allocate(bytes)?;
                queue.zero(&memory, COUNTER_BYTES)?;
                Workspace { lane, bytes, memory }
            }
        };
        if all.len() >= MAX_LANES {
            all.remove(0);
        }
        all.push(workspace);
        Ok(Claim(all))
    }
}
