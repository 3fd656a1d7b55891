//! Acting on a request's decisions: before the inner service, and after it.

use std::sync::Arc;

use bytes::Bytes;
use http::{Response, request::Parts};

use super::{
    Decisions, connect, fields, grpc, refusal::Denial, shared::Shared, stopwatch::Awaiting,
};
use crate::{
    Decision, HeaderStyle, Rejection,
    policy::{CompiledPolicy, HeadersHook, NoAnswer},
};

pub(super) enum Next {
    Forward(OnResponse),
    Answer(Box<Response<Bytes>>),
}

/// Acts on a request's decisions.
#[inline]
pub(super) fn next_step(
    shared: &Arc<Shared>,
    policy: &Arc<CompiledPolicy>,
    parts: &mut Parts,
    mut all: Decisions,
) -> Next {
    let places = Awaiting(all.take_places());
    parts.extensions.insert(all.clone());
    let decisions = all.innermost();
    if let Some(hook) = policy.on_decision.as_ref().filter(|_| !decisions.is_empty()) {
        hook(parts, decisions);
    }
    let Some(denial) = Denial::of(decisions) else {
        if policy.has_api_keys {
            policy.drop_uncounted_keys(&mut parts.headers, decisions);
        }
        let refundable = policy.has_refunds && grpc::content_type(&parts.headers).is_none();
        let refunds = refundable.then(|| (shared.clone(), policy.clone()));
        let on_headers = policy.on_headers.clone().filter(|_| !decisions.is_empty());
        let style = policy.headers;
        return Next::Forward(OnResponse { decisions: all, style, on_headers, refunds, places });
    };
    let mut response = match Rejection::of_block(decisions) {
        Some(block) => rejected(policy, parts, block),
        None => {
            let mut response = denied(policy, parts, decisions, &denial);
            fields::append(response.headers_mut(), policy.headers, decisions);
            response
        }
    };
    if let Some(hook) = &policy.on_headers {
        hook(decisions, response.headers_mut());
    }
    if policy.needs_reading {
        // For the meter, which words the denial in the API's own way.
        response.extensions_mut().insert(all.clone());
    }
    Next::Answer(Box::new(response))
}

/// The denial in the request's protocol. Where that is a 200, the hook has no say.
fn denied(
    policy: &CompiledPolicy,
    parts: &Parts,
    decisions: &[Decision],
    denial: &Denial<'_>,
) -> Response<Bytes> {
    if policy.has_rpc_denials
        && let Some(content_type) = grpc::content_type(&parts.headers)
    {
        return grpc::denied(denial, content_type, grpc::grpc_timeout(&parts.headers));
    }
    let response = match connect::Call::of(parts).filter(|_| policy.has_rpc_denials) {
        Some(call @ connect::Call::Stream(_)) => return call.denied(denial),
        Some(call) => call.denied(denial),
        None => match &policy.denied {
            Some(form) => denial.to_custom(form, &parts.headers),
            None => denial.to_http(),
        },
    };
    let Some(hook) = &policy.on_denied else { return response };
    let mut response = hook(parts, decisions, response);
    denial.add_retry_after(response.headers_mut());
    response
}

/// The 400, 403 or 500 in the request's protocol.
#[cold]
pub(super) fn rejected(
    policy: &CompiledPolicy,
    parts: &Parts,
    rejection: Rejection,
) -> Response<Bytes> {
    if !policy.has_rpc_denials {
        return rejection.into();
    }
    match (grpc::content_type(&parts.headers), connect::Call::of(parts)) {
        (Some(content_type), _) => grpc::rejected(&rejection, content_type),
        (None, Some(call)) => call.rejected(&rejection),
        (None, None) => rejection.into(),
    }
}

/// What is left to do once the inner service has answered.
pub(super) struct OnResponse {
    decisions: Decisions,
    style: HeaderStyle,
    on_headers: Option<HeadersHook>,
    refunds: Option<(Arc<Shared>, Arc<CompiledPolicy>)>,
    pub(super) places: Awaiting,
}

impl OnResponse {
    /// [`next_step`] for a request that a plain policy has allowed.
    #[inline]
    pub(super) fn plain(policy: &CompiledPolicy, parts: &mut Parts, decisions: Decisions) -> Self {
        parts.extensions.insert(decisions.clone());
        let (style, places) = (policy.headers, Awaiting(None));
        Self { decisions, style, on_headers: None, refunds: None, places }
    }

    #[inline]
    pub(super) fn apply<R>(self, response: &mut Response<R>) {
        let decisions = self.decisions.innermost();
        if let Some((shared, policy)) = &self.refunds
            && response.extensions().get() != Some(&NoAnswer::TimedOut)
        {
            for decision in decisions {
                if policy.refunds(decision.bucket(), response.status()) {
                    shared.limiter.refund(decision);
                }
            }
        }
        fields::append(response.headers_mut(), self.style, decisions);
        if let Some(hook) = &self.on_headers {
            hook(decisions, response.headers_mut());
        }
        self.decisions.recycle();
    }
}
