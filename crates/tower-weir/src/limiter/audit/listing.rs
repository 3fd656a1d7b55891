//! The limiter's methods that sign changes, and list them.

use std::{cmp::Reverse, sync::Arc};

use super::entry::{AuditEntry, Author, Deed};
use crate::{
    StoreError,
    limiter::{bucket::Bucket, handle::Limiter, redis_backend::RedisBackend},
    store::scripts::audit::{self, Trail},
};

const A_PAGE: usize = 500;

/// # For [operators](crate::operations): the audit trail
impl Limiter {
    /// A clone whose overrides, blocks, clears and resets go into the [`audit`](Self::audit) under
    /// this name and reason. Each is cut at 500 characters.
    ///
    /// ```
    /// # use tower_weir::{Bucket, Identity, Limiter, Quota};
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let limiter = Limiter::in_memory();
    /// let api = Bucket::new("api", Identity::new("acme"), Quota::per_hour(10))?;
    /// limiter.acting_as("support", "their import was cut off").reset(&api).await?;
    ///
    /// let last = &limiter.audit(1).await?[0];
    /// assert_eq!((last.who(), last.action()), ("support", "reset"));
    /// # Ok(()) }
    /// ```
    #[must_use]
    pub fn acting_as(&self, who: &str, reason: &str) -> Self {
        self.signed(Author::new(who, reason, Trail::People))
    }

    /// The same for many changes at once, as in an import. They are kept apart, and so push out no single one.
    #[must_use]
    pub fn acting_in_bulk_as(&self, who: &str, reason: &str) -> Self {
        self.signed(Author::new(who, reason, Trail::Bulk))
    }

    fn signed(&self, author: Author) -> Self {
        let mut signed = self.clone();
        signed.author = Some(Arc::new(author));
        signed
    }

    /// The fleet's last overrides, blocks, clears and resets, up to `most`, the newest first.
    ///
    /// Redis keeps 10,000 that were made [in someone's name](Self::acting_as), 10,000 in bulk, and 10,000 others, so a
    /// program that resets a bucket at each login pushes out nobody's.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, or its user lacks a grant.
    pub async fn audit(&self, most: usize) -> Result<Vec<AuditEntry>, StoreError> {
        self.entries(&[Trail::Bulk, Trail::People, Trail::Programs], most).await
    }

    /// The fleet's last [bans](crate::Limit::ban), up to `most` and 10,000, the newest first.
    /// [`inspect`](Self::inspect) tells whether one still holds.
    ///
    /// # Errors
    ///
    /// If Redis does not answer, or its user lacks a grant.
    #[doc(hidden)]
    pub async fn recent_bans(&self, most: usize) -> Result<Vec<AuditEntry>, StoreError> {
        self.entries(&[Trail::Bans], most).await
    }

    /// Whether this process has made a change in someone's name that Redis's audit trail still lacks.
    /// A reset is made even while the trail's shard is down, and its entry follows.
    #[doc(hidden)]
    pub fn is_audit_behind(&self) -> bool {
        self.core.backend.redis().is_some()
            && !self.core.records.audit.held(Trail::People, 1).is_empty()
    }

    pub(crate) fn audit_entry(&self, deed: Deed, bucket: &Bucket) -> AuditEntry {
        let time = self.core.backend.skew().to_theirs(self.core.clock.now());
        self.core.records.audit.entry(deed, bucket, self.author.clone(), time)
    }

    /// For a change that has been made. Only a person waits for Redis to have it.
    pub(crate) async fn record(&self, entry: AuditEntry) {
        let (log, trail) = (self.core.records.audit.clone(), entry.trail);
        log.hold(entry);
        let Some(redis) = self.core.backend.redis() else { return };
        let asked = redis.clone();
        let send = async move { log.send(&asked, trail).await };
        match trail {
            Trail::People => _ = redis.wait("audit", send).await,
            _ => redis.in_background(send),
        }
    }

    async fn entries(&self, trails: &[Trail], most: usize) -> Result<Vec<AuditEntry>, StoreError> {
        let mut all = Vec::new();
        for &trail in trails {
            let mut held = self.core.records.audit.held(trail, most);
            let stored = match self.core.backend.redis() {
                Some(redis) => redis.command("audit", read(redis, trail, most)).await?,
                None => Vec::new(),
            };
            held.retain(|entry| !stored.iter().any(|it| it.is_same_as(entry)));
            all.extend(held.into_iter().chain(stored));
        }
        all.sort_by_key(|entry| Reverse(entry.at.ceil_millis()));
        all.truncate(most);
        Ok(all)
    }
}

async fn read(
    redis: &RedisBackend,
    trail: Trail,
    most: usize,
) -> Result<Vec<AuditEntry>, StoreError> {
    let (mut entries, mut cursor) = (Vec::new(), None);
    let most = most.min(audit::MOST_ENTRIES);
    for start in (0..most).step_by(A_PAGE) {
        let mut reply =
            redis.run_script(audit::read(trail, cursor, A_PAGE.min(most - start))).await?;
        entries.extend(reply.iter().step_by(2).filter_map(|text| AuditEntry::parse(text, trail)));
        if reply.len() < 2 * A_PAGE {
            break;
        }
        cursor = reply.pop();
    }
    Ok(entries)
}
