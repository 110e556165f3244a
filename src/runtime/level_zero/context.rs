//! A context and its events. Events come from pools, so they are made in bulk and used again.

use kernels::problem::Result;

use super::driver::{FOREVER, Owned, check, failed};
use super::sys::*;
use crate::cache::lock;
use crate::runtime::id::DeviceId;
use crate::runtime::spirv::{Handle, Signal};

use std::sync::{Arc, Mutex};

const EVENTS_PER_POOL: u32 = 64;

#[derive(Default)]
struct Events {
    idle: Vec<Handle>,
    /// Declared before the pools, so that the events are destroyed first.
    all: Vec<Owned>,
    pools: Vec<Owned>,
}

pub struct Context {
    pub id: DeviceId,
    pub api: &'static Api,
    pub device: Handle,
    events: Mutex<Events>,
    /// Declared last, so that the context outlives the events.
    context: Owned,
}

impl Context {
    /// # Safety
    /// `device` is a live device of `context`, which stays live for as long as this value.
    pub unsafe fn new(id: DeviceId, api: &'static Api, context: Owned, device: Handle) -> Arc<Self> {
        Arc::new(Self { id, api, device, events: Mutex::default(), context })
    }

    pub fn handle(&self) -> Handle {
        self.context.handle
    }

    /// An unsignalled event. Once it is signalled, the host and every device see the stores before it.
    pub fn event(self: &Arc<Self>) -> Result<Event, Status> {
        let (api, Events { idle, all, pools }) = (self.api, &mut *lock(&self.events));
        if let Some(handle) = idle.pop() {
            return Ok(Event { context: self.clone(), handle });
        }
        let (pool, index) = (all.len() / EVENTS_PER_POOL as usize, all.len() as u32 % EVENTS_PER_POOL);
        // SAFETY: each index of a pool is used once. Events and pools live until the last `Event` is gone.
        let event = unsafe {
            if pool == pools.len() {
                let (flags, count) = (ZE_EVENT_POOL_FLAG_HOST_VISIBLE, EVENTS_PER_POOL);
                let shape = ze_event_pool_desc_t { flags, count, ..Default::default() };
                let create = |pool| (api.zeEventPoolCreate)(self.handle(), &shape, 0, std::ptr::null(), pool);
                pools.push(Owned::new(create, api.zeEventPoolDestroy)?);
            }
            let scope = ZE_EVENT_SCOPE_FLAG_HOST;
            let place = ze_event_desc_t { index, signal: scope, wait: scope, ..Default::default() };
            Owned::new(|event| (api.zeEventCreate)(pools[pool].handle, &place, event), api.zeEventDestroy)?
        };
        let handle = event.handle;
        all.push(event);
        Ok(Event { context: self.clone(), handle })
    }
}

/// What to do about work that has not ended: fail with `ZE_RESULT_NOT_READY`, or block.
#[derive(Clone, Copy)]
pub enum Patience {
    Ask,
    Wait,
}

/// One use of an event. The work that signals the event keeps it until then.
pub struct Event {
    context: Arc<Context>,
    handle: Handle,
}

impl Event {
    /// Succeeds once the event has happened.
    pub fn reached(&self, patience: Patience) -> Result<(), Status> {
        let api = self.context.api;
        // SAFETY: the context keeps the event alive.
        check(unsafe {
            match patience {
                Patience::Ask => (api.zeEventQueryStatus)(self.handle),
                Patience::Wait => (api.zeEventHostSynchronize)(self.handle, FOREVER),
            }
        })
    }
}

impl Signal for Event {
    fn handle(&self) -> Handle {
        self.handle
    }

    fn wait(&self) -> Result<()> {
        self.reached(Patience::Wait).map_err(failed(self.context.id, "finish its work"))
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the context keeps the event alive, and no queued work refers to it any more.
        if check(unsafe { (self.context.api.zeEventHostReset)(self.handle) }).is_ok() {
            lock(&self.context.events).idle.push(self.handle);
        }
    }
}
