//! Submits commands in order, to an immediate command list or a command queue. Level Zero neither orders commands nor
//! counts references, so each submission lies between barriers, and keeps what was dropped until it has ended.

use std::ptr;
use std::sync::{Arc, Mutex};

use super::context::{Context, Event, Patience};
use super::driver::{FOREVER, Owned, check};
use super::sys::*;
use crate::cache::lock;
use crate::runtime::spirv::{Handle, Kind, Signal};

use std::collections::VecDeque;

pub enum Port {
    /// An immediate command list, which runs each command as it is appended.
    Immediate(Owned),
    /// A command queue, which runs whole command lists of the queue group `ordinal`.
    Queue { queue: Handle, ordinal: u32 },
}

/// A command list for a queue, and the fence that tells when it may be used again.
struct Recording {
    list: Owned,
    fence: Owned,
}

struct Submission {
    end: Arc<Event>,
    recording: Option<Recording>,
    /// The objects that were dropped while this was the latest submission, in the order of their drops.
    dropped: Vec<(Kind, Handle)>,
}

#[derive(Default)]
struct State {
    /// The submissions in flight, the oldest first.
    running: VecDeque<Submission>,
    idle: Vec<Recording>,
}

pub struct Engine {
    /// This lock is also held while commands are appended, which only one thread at a time may do.
    state: Mutex<State>,
    port: Port,
    /// Declared last, so that the context outlives the command lists.
    context: Arc<Context>,
}

impl Engine {
    /// # Safety
    /// `port` is of `context` and its device, and stays live for as long as this value. No other thread uses it
    /// during a call.
    pub unsafe fn new(context: Arc<Context>, port: Port) -> Self {
        Self { state: Mutex::default(), port, context }
    }

    /// Makes the later commands of `list` wait for all earlier ones on its queue, and signals `event` if not null.
    ///
    /// # Safety
    /// Both are live.
    pub unsafe fn barrier(&self, list: Handle, event: Handle) -> Result<(), Status> {
        // SAFETY: the wait list is empty.
        check(unsafe { (self.context.api.zeCommandListAppendBarrier)(list, event, 0, ptr::null()) })
    }

    /// Runs what `append` adds to the list that it is given, and returns the event of its end.
    pub fn submit(&self, append: impl FnOnce(Handle) -> Result<(), Status>) -> Result<Arc<Event>, Status> {
        let (api, mut state) = (self.context.api, lock(&self.state));
        self.retire(&mut state, Patience::Ask);
        let end = Arc::new(self.context.event()?);
        let signal = end.handle();
        // SAFETY: the lists, the fence and the event are live, and the submission keeps them until it has ended.
        let (appended, recording) = unsafe {
            let fill = |list| self.barrier(list, Handle::NULL).and_then(|()| append(list));
            match self.port {
                // The commands before one that failed are running already, so they too need an end.
                Port::Immediate(Owned { handle: list, .. }) => {
                    let appended = fill(list);
                    self.barrier(list, signal)?;
                    (appended, None)
                }
                Port::Queue { queue, ordinal } => {
                    let recording = state.idle.pop().map_or_else(|| self.recording(queue, ordinal), Ok)?;
                    let list = recording.list.handle;
                    fill(list)?;
                    self.barrier(list, signal)?;
                    check((api.zeCommandListClose)(list))?;
                    check((api.zeCommandQueueExecuteCommandLists)(queue, 1, &list, recording.fence.handle))?;
                    (Ok(()), Some(recording))
                }
            }
        };
        state.running.push_back(Submission { end: end.clone(), recording, dropped: Vec::new() });
        appended.map(|()| end)
    }

    /// Submits, and waits for the end. Other threads can submit meanwhile.
    pub fn complete(&self, append: impl FnOnce(Handle) -> Result<(), Status>) -> Result<(), Status> {
        let end = self.submit(append)?;
        end.reached(Patience::Wait)?;
        let mut state = lock(&self.state);
        while state.running.iter().any(|submission| Arc::ptr_eq(&submission.end, &end)) {
            self.retire_oldest(&mut state, Patience::Wait)?;
        }
        Ok(())
    }

    /// Destroys an object once all that has been submitted has ended.
    ///
    /// # Safety
    /// It is a `kind` of this context, and is not used again.
    pub unsafe fn release(&self, kind: Kind, handle: Handle) {
        let mut state = lock(&self.state);
        self.retire(&mut state, Patience::Ask);
        match state.running.back_mut() {
            Some(last) => last.dropped.push((kind, handle)),
            // SAFETY: nothing is running.
            None => unsafe { self.destroy(kind, handle) },
        }
    }

    fn recording(&self, queue: Handle, ordinal: u32) -> Result<Recording, Status> {
        let Context { api, device, .. } = *self.context;
        let group = ze_command_list_desc_t { commandQueueGroupOrdinal: ordinal, ..Default::default() };
        let list = |list| {
            // SAFETY: the context and the device are live.
            unsafe { (api.zeCommandListCreate)(self.context.handle(), device, &group, list) }
        };
        // SAFETY: the queue is live, and a recording is dropped only while it is not running.
        unsafe {
            let fence = |fence| (api.zeFenceCreate)(queue, &ze_fence_desc_t::default(), fence);
            Ok(Recording {
                list: Owned::new(list, api.zeCommandListDestroy)?,
                fence: Owned::new(fence, api.zeFenceDestroy)?,
            })
        }
    }

    /// Clears away the submissions that have ended. A failure is left for the next wait to report.
    fn retire(&self, state: &mut State, patience: Patience) {
        while !state.running.is_empty() && self.retire_oldest(state, patience).is_ok() {}
    }

    fn retire_oldest(&self, state: &mut State, patience: Patience) -> Result<(), Status> {
        let api = self.context.api;
        let Some(oldest) = state.running.front() else { return Ok(()) };
        // SAFETY: the fence is live.
        unsafe {
            match (oldest.recording.as_ref().map(|recording| recording.fence.handle), patience) {
                (Some(fence), Patience::Ask) => check((api.zeFenceQueryStatus)(fence)),
                (Some(fence), Patience::Wait) => check((api.zeFenceHostSynchronize)(fence, FOREVER)),
                (None, _) => oldest.end.reached(patience),
            }
        }?;
        let Submission { recording, dropped, .. } = state.running.pop_front().expect("there is an oldest");
        // SAFETY: this submission and all before it have ended, and no later one knows these objects.
        unsafe {
            let reset = |Recording { list, fence }: &Recording| {
                check((api.zeCommandListReset)(list.handle)).and(check((api.zeFenceReset)(fence.handle))).is_ok()
            };
            state.idle.extend(recording.filter(reset));
            dropped.into_iter().for_each(|(kind, handle)| self.destroy(kind, handle));
        }
        Ok(())
    }

    /// # Safety
    /// It is a `kind` of this context that no work uses, now or later.
    unsafe fn destroy(&self, kind: Kind, handle: Handle) {
        let api = self.context.api;
        // SAFETY: the caller vouches for it.
        unsafe {
            match kind {
                Kind::Memory => (api.zeMemFree)(self.context.handle(), handle),
                Kind::Program => (api.zeModuleDestroy)(handle),
                Kind::Kernel => (api.zeKernelDestroy)(handle),
            }
        };
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        let mut state = lock(&self.state);
        self.retire(&mut state, Patience::Wait);
        // If even waiting fails, the device may still be using these objects.
        state.running.drain(..).for_each(std::mem::forget);
    }
}
