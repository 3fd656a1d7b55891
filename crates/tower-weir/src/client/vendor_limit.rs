//! One of a vendor's limits.

use std::{fmt, sync::Arc};

use http::HeaderName;

use crate::{Bucket, Check};

type Hook<R> = Arc<dyn Fn(&R) -> u64 + Send + Sync>;

/// A bucket that each call of the type `R` draws from.
#[must_use]
pub struct VendorLimit<R> {
    pub(super) bucket: Bucket,
    cost: Option<Hook<R>>,
    pub(super) remaining_header: Option<HeaderName>,
}

impl<R> VendorLimit<R> {
    /// Each call takes one token, or a place until its response's body has ended.
    pub fn new(bucket: Bucket) -> Self {
        Self { bucket, cost: None, remaining_header: None }
    }

    /// Works out each call's cost, or an estimate of it.
    pub fn cost_from(mut self, cost: impl Fn(&R) -> u64 + Send + Sync + 'static) -> Self {
        self.cost = Some(Arc::new(cost));
        self
    }

    /// Names the response header in which the vendor says how many tokens remain.
    /// The bucket is [lowered](crate::Limiter::lower_remaining) to that.
    pub fn remaining_header(mut self, name: HeaderName) -> Self {
        self.remaining_header = Some(name);
        self
    }

    pub(super) fn check(&self, call: &R) -> Check {
        Check::new(self.bucket.clone(), self.cost.as_ref().map_or(1, |cost| cost(call)))
    }
}

impl<R> Clone for VendorLimit<R> {
    fn clone(&self) -> Self {
        let Self { bucket, cost, remaining_header } = self;
        Self {
            bucket: bucket.clone(),
            cost: cost.clone(),
            remaining_header: remaining_header.clone(),
        }
    }
}

impl<R> fmt::Debug for VendorLimit<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("VendorLimit").field("bucket", &self.bucket).finish_non_exhaustive()
    }
}
