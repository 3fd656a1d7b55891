//! The limiter's methods that say who was denied.

use super::{
    publisher,
    ranking::{DeniedClient, Ranking},
};
use crate::{StoreError, limiter::handle::Limiter};

/// # For [operators](crate::operations): who is denied
impl Limiter {
    /// The clients that the whole fleet has denied most in the last five to six minutes,
    /// the most denied first, and 1,000 a limit at most.
    ///
    /// Denials from the cache, by the fallback, of shadows and of blocked clients all count.
    /// Other instances' show within 5 s.
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let ada = Bucket::new("api", Identity::new("ada"), Quota::per_hour(1))?;
    /// for _ in 0..4 {
    ///     let _ = limiter.check(&ada, 1).await;
    /// }
    /// let top = limiter.most_denied().await?;
    /// assert_eq!((top[0].limit(), top[0].denied()), ("api", 3));
    /// assert_eq!(top[0].digest(), limiter.digest(&ada.identity()));
    /// # Ok(()) }
    /// ```
    ///
    /// # Errors
    ///
    /// If Redis does not answer. [`most_denied_here`](Self::most_denied_here) still does.
    pub async fn most_denied(&self) -> Result<Vec<DeniedClient>, StoreError> {
        let mut ranking = Ranking::default();
        if let Some(redis) = self.core.backend.redis() {
            redis.command("top", publisher::read_others(redis, &mut ranking)).await?;
        }
        Ok(self.with_own_denials(ranking))
    }

    /// The same as [`most_denied`](Self::most_denied) for this limiter alone, without Redis.
    pub fn most_denied_here(&self) -> Vec<DeniedClient> {
        self.with_own_denials(Ranking::default())
    }

    fn with_own_denials(&self, mut ranking: Ranking) -> Vec<DeniedClient> {
        let core = &self.core;
        let time = core.backend.skew().to_theirs(core.clock.now());
        core.records
            .tally
            .issues(&core.keys, time, false)
            .iter()
            .for_each(|issue| ranking.add(&issue.text));
        ranking.into_rows()
    }
}
