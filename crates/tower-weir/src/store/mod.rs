//! Where buckets live: in this process, or in Redis.
//!
//! Both do one thing. A group of operations goes in, and the levels that it
//! left come out.

mod callers;
mod clock;
mod gathering;
mod group;
mod health;
mod ids;
mod keys;
mod memory;
mod name;
#[cfg(not(feature = "redis"))]
mod no_redis;
mod observer;
mod reach;
mod records;
#[cfg(feature = "redis")]
pub(crate) mod redis;
mod script;
pub(crate) mod scripts;
#[cfg(feature = "simulation")]
pub(crate) mod simulated;
mod slot;
mod table;
mod ticket;
pub(crate) mod usage;

pub(crate) use callers::{Callers, Closer};
pub(crate) use clock::Clock;
pub(crate) use group::{BucketKey, Group, MAX_GROUP, Numbered, Reply, Snapshot};
pub(crate) use health::HealthBoard;
pub use health::{Health, NodeHealth};
pub(crate) use ids::{BucketId, ClientId, ClientIds, Fingerprint, Prehashed};
pub(crate) use keys::{Digest, Keys, program_name};
pub(crate) use memory::MemoryStore;
pub(crate) use name::{Name, OF_A_BARE_QUOTA};
#[cfg(not(feature = "redis"))]
pub(crate) use no_redis::{RedisStore, Settings};
pub(crate) use observer::{Answer, Observer, Received};
pub(crate) use reach::Reach;
#[cfg(feature = "redis")]
pub(crate) use redis::{RedisStore, Settings};
pub(crate) use script::Script;
pub(crate) use slot::{SLOTS, Slot};
pub(crate) use table::{Record, Table};
pub(crate) use ticket::{Delivery, Responder, Ticket};
