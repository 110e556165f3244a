//! Brings the faults that kernels find (`kernels::problem::fault`) to the caller, without waiting for the device.
//!
//! Kernels write records to memory that the host can read at any time. Each thread has a record of its own, which it
//! looks at in every call. A wait looks at all of them, since results may change threads. So a fault reaches the first
//! thread to wait, and also the thread that made the call.

mod message;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering::*};
use std::sync::{Arc, Mutex};

use kernels::problem::{Error, Fault, Product, RECORD_BYTES, Result};
use kernels::tile::Kernel;

pub use self::message::error;
use super::id::DeviceId;
use crate::cache::lock;

/// How many threads get a fault record of their own. One more record takes the faults that are not reported.
const LANES: usize = 64;
pub const RECORDS_BYTES: usize = (LANES + 1) * RECORD_BYTES as usize;
/// How many products stay available for fault messages after their executables are dropped.
const REMEMBERED: usize = 1024;

/// A ticket's low byte is the fault's code. The rest of its low word numbers the run, and its high word the product.
const CODE: u64 = 0xff;
const RUN: u64 = 0xffff_ff00;

/// Zeroed memory of [`RECORDS_BYTES`] that a device writes and the host can read.
///
/// # Safety
/// `host` is aligned to 8 bytes, and valid for as long as the value lives.
pub unsafe trait Records {
    fn host(&self) -> *mut u64;
}

/// The host's state for one fault record. Runs are told apart by their tickets, since one may write many times.
#[derive(Default)]
struct Lane {
    /// The last thread to use this record, and how many runs have used it.
    owner: AtomicU64,
    runs: AtomicU32,
    /// The last run whose fault was reported to the owner, and the last that was reported to any thread.
    told_owner: AtomicU64,
    told_any: AtomicU64,
}

pub struct Faults<R> {
    id: DeviceId,
    pub records: R,
    lanes: [Lane; LANES],
    products: Mutex<BTreeMap<u32, Arc<Product>>>,
}

/// An executable's entry in the list of products that a fault can name.
pub struct Suspect {
    number: u32,
    _product: Arc<Product>,
}

/// Where a run writes its faults, and what it marks them with.
#[derive(Clone, Copy, Default)]
pub struct Ticket {
    pub offset: usize,
    pub bits: u64,
}

/// A unique number for the calling thread, from 1 on.
fn thread() -> u64 {
    static THREADS: AtomicU64 = AtomicU64::new(1);
    thread_local!(static NUMBER: u64 = THREADS.fetch_add(1, Relaxed));
    NUMBER.with(|&number| number)
}

pub fn can_report<'k>(mut kernels: impl Iterator<Item = &'k Kernel>) -> bool {
    kernels.any(|kernel| !kernel.faults.is_empty())
}

impl<R: Records> Faults<R> {
    pub fn new(id: DeviceId, records: R) -> Self {
        Self { id, records, lanes: std::array::from_fn(|_| Lane::default()), products: Mutex::default() }
    }

    pub fn suspect(&self, product: &Product) -> Suspect {
        let (mut products, product) = (lock(&self.products), Arc::new(product.clone()));
        let number = products.last_key_value().map_or(1, |(last, _)| last.wrapping_add(1).max(1));
        products
            .retain(|&old, product| Arc::strong_count(product) > 1 || (number.wrapping_sub(old) as usize) < REMEMBERED);
        products.insert(number, product.clone());
        Suspect { number, _product: product }
    }

    /// A ticket for a run by this thread. A run that a graph `replays` gets no number, since it stands for many.
    pub fn ticket(&self, suspect: &Suspect, reports: bool, replays: bool) -> Ticket {
        let (thread, product) = (thread(), u64::from(suspect.number) << 32);
        if !reports {
            return Ticket { offset: LANES * RECORD_BYTES as usize, bits: product };
        }
        let (index, lane) = (thread as usize % LANES, &self.lanes[thread as usize % LANES]);
        if lane.owner.swap(thread, Relaxed) != thread {
            lane.told_owner.store(lane.told_any.load(Relaxed), Relaxed);
        }
        let run = if replays { 0 } else { lane.runs.fetch_add(1, Relaxed) % (RUN >> 8) as u32 + 1 };
        Ticket { offset: index * RECORD_BYTES as usize, bits: product | u64::from(run) << 8 }
    }

    /// A fault of this thread's earlier calls, if one has arrived.
    pub fn before_call(&self) -> Result<()> {
        let thread = thread();
        let index = thread as usize % LANES;
        if self.lanes[index].owner.load(Relaxed) == thread { self.take(index, true) } else { Ok(()) }
    }

    /// A fault of any thread's calls, once the device has finished them.
    pub fn after_wait(&self) -> Result<()> {
        self.before_call()?;
        (0..LANES).try_for_each(|index| self.take(index, false))
    }

    fn take(&self, index: usize, is_owner: bool) -> Result<()> {
        // SAFETY: the record lies within the memory, and the host touches that only through atomics.
        let [ticket, value] =
            [0, 1].map(|word| unsafe { AtomicU64::from_ptr(self.records.host().add(2 * index + word)) });
        let lane = &self.lanes[index];
        let (seen, told) = (ticket.load(Acquire), if is_owner { &lane.told_owner } else { &lane.told_any });
        let run = seen & !CODE;
        if seen == 0 || told.load(Relaxed) == run {
            return Ok(());
        }
        let bits = value.load(Acquire);
        if ticket.load(Acquire) != seen {
            return self.take(index, is_owner);
        }
        if run & RUN == 0 {
            ticket.store(0, Release);
        } else {
            [told, &lane.told_any].into_iter().for_each(|told| told.store(run, Relaxed));
        }
        let product = lock(&self.products).get(&((seen >> 32) as u32)).cloned();
        let fault = match product.zip(Fault::from_code(seen as u8)) {
            Some((product, fault)) => error(&product, fault, bits),
            None => Error::fault(format!(
                "met a bad index or an overflow, more than {REMEMBERED} kinds of product ago: wait sooner"
            ))
            .about("it "),
        };
        Err(fault.about(format_args!("an earlier call on {} failed: ", self.id)))
    }
}
