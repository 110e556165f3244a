//! Records the library's `tracing` events, from all threads. A process can do that once, so it is for a child.

use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::thread::{self, ThreadId};

use tracing::field::Field;
use tracing::{Level, Metadata, Subscriber, span};

#[derive(Clone)]
pub struct Event {
    pub thread: ThreadId,
    /// The level and the message, as in `DEBUG compiled`.
    pub text: String,
}

impl Event {
    /// Whether it tells of a kernel that was compiled, or read from the disk cache.
    pub fn is_load(&self) -> bool {
        self.text == "DEBUG compiled" || self.text.contains("loaded a binary")
    }
}

#[derive(Clone, Default)]
pub struct Events(Arc<Mutex<Vec<Event>>>);

pub fn record() -> Events {
    let events = Events::default();
    tracing::subscriber::set_global_default(events.clone()).unwrap();
    events
}

impl Events {
    pub fn all(&self) -> Vec<Event> {
        self.0.lock().unwrap().clone()
    }

    /// How many events have `part` in their text.
    pub fn count(&self, part: &str) -> usize {
        self.all().iter().filter(|event| event.text.contains(part)).count()
    }
}

impl Subscriber for Events {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        *metadata.level() <= Level::DEBUG || metadata.target().ends_with("vulkan::queue")
    }

    fn event(&self, event: &tracing::Event<'_>) {
        event.record(&mut |field: &Field, value: &dyn Debug| {
            if field.name() == "message" {
                let text = format!("{} {value:?}", event.metadata().level());
                self.0.lock().unwrap().push(Event { thread: thread::current().id(), text });
            }
        });
    }

    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }

    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}
