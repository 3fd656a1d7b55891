//! Where buckets live: in this process, or in a store that instances share.
//!
//! Both do one thing. A group of operations goes in, and the levels that it
//! found come out.

mod callers;
mod clock;
mod down;
mod gathering;
mod group;
mod health;
mod ids;
mod keys;
mod memory;
mod name;
pub(crate) mod redis;
mod script;
pub(crate) mod scripts;
mod shared;
#[cfg(feature = "simulation")]
pub(crate) mod simulated;
mod slot;
mod table;
mod ticket;

pub(crate) use callers::{Callers, Closer};
pub(crate) use clock::Clock;
pub(crate) use down::DownStore;
pub(crate) use group::{Group, MAX_GROUP, Reply};
pub(crate) use health::Board;
pub use health::{Health, NodeHealth};
pub(crate) use ids::{BucketId, ClientId, ClientIds, Fingerprint, Prehashed};
pub(crate) use keys::{Digest, Keys};
pub(crate) use memory::MemoryStore;
pub(crate) use name::Name;
pub(crate) use script::Script;
pub(crate) use shared::{Companion, Observer, ScriptReply, SharedStore, Sighting};
pub(crate) use slot::{SLOTS, Slot};
pub(crate) use table::{Record, Table};
pub(crate) use ticket::{Delivery, Stub, Ticket};
