//! What the transport needs to be told about the calls that it carries.

use std::time::Duration;

use redis::{Pipeline, Value};

use super::{Call, Job, Refusal, address::Address};

/// Turns calls into commands, and replies into answers.
pub(crate) trait Protocol: Send + Sync + 'static {
    type Call: Call;
    /// How one pipeline's jobs were put into its commands.
    type Packing: Send + Unpin;

    /// A call that writes. Numbers spread over the slots.
    fn probe(&self, number: u32) -> Self::Call;

    fn pack(&self, jobs: &[Job<Self::Call>], dialect: &mut Dialect) -> (Pipeline, Self::Packing);

    /// Answers each job that ran, and gives the others by their place in `jobs`.
    fn unpack(
        &self,
        packing: Self::Packing,
        jobs: &mut [Job<Self::Call>],
        arrival: Arrival<'_>,
        dialect: &mut Dialect,
    ) -> Vec<(usize, Refusal)>;
}

/// A pipeline's replies.
pub(crate) struct Arrival<'a> {
    /// One a command, errors included.
    pub(crate) values: Vec<Value>,
    pub(crate) from: &'a Address,
    pub(crate) round_trip: Duration,
    pub(crate) connection: u32,
}

/// Which keys a server takes in one command.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Sharing {
    /// Any: it is known to be one plain server.
    All,
    /// Those of one slot: it is a Cluster node.
    Slot,
    /// Those of one hash tag. It may be a proxy, which sends a script to the server of
    /// its first key by a hash of its own, whatever the other keys are.
    Tag,
}

/// What a worker has learnt about its server.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Dialect {
    pub(crate) sharing: Sharing,
    /// Commands that have carried the script's text since the server was found without it.
    pub(crate) scripts_sent: u8,
    /// It refuses `TIME`.
    pub(crate) no_time: bool,
    /// The server's clock at its first answer since the last break, and at its latest one.
    pub(crate) first_heard: Option<u64>,
    pub(crate) last_heard: u64,
    /// The same at its last answer before that break, or 0.
    pub(crate) heard_before_break: u64,
}

impl Dialect {
    pub(super) const UNKNOWN: Self = Self {
        sharing: Sharing::Tag,
        scripts_sent: 0,
        no_time: false,
        first_heard: None,
        last_heard: 0,
        heard_before_break: 0,
    };

    #[inline]
    pub(crate) fn note_server_time(&mut self, time: u64) {
        self.first_heard.get_or_insert(time);
        self.last_heard = time;
    }

    /// What is still known after a break, when the server may be another.
    pub(super) fn after_break(&self) -> Self {
        Self { last_heard: self.last_heard, heard_before_break: self.last_heard, ..Self::UNKNOWN }
    }
}
