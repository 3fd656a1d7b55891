//! What the fleet simulation puts in place of the network, the clock and chance.

use std::{fmt, io, sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use tokio::io::DuplexStream;

/// Opens a connection to `HOST:PORT`.
pub type Dial = Arc<dyn Fn(String) -> BoxFuture<'static, io::Result<DuplexStream>> + Send + Sync>;

/// One simulated process's surroundings. It is no part of the library's API.
pub struct Simulated {
    /// Stands for TCP.
    pub dial: Dial,
    /// What the process's clock says now, from the Unix epoch.
    pub time: Duration,
    /// Stands for all that is random.
    pub seed: u64,
}

impl fmt::Debug for Simulated {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Simulated").field("seed", &self.seed).finish_non_exhaustive()
    }
}
