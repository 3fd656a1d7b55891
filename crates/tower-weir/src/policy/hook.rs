//! The functions that users give to a policy.

use std::sync::Arc;

use bytes::Bytes;
use http::{HeaderMap, Response, request::Parts};

use crate::Decision;

/// A user's function of a request.
pub(super) type Hook<T> = Arc<dyn Fn(&Parts) -> T + Send + Sync>;

pub(super) type DecisionHook = Arc<dyn Fn(&Parts, &[Decision]) + Send + Sync>;

pub(crate) type HeadersHook = Arc<dyn Fn(&[Decision], &mut HeaderMap) + Send + Sync>;

pub(super) type DenialHook =
    Arc<dyn Fn(&Parts, &[Decision], Response<Bytes>) -> Response<Bytes> + Send + Sync>;
pub(super) type ClassHook = Arc<dyn Fn(&Parts) -> Option<&str> + Send + Sync>;
