//! What a vendor's response says of its limits.

use std::time::{Duration, SystemTime};

use http::{
    Extensions, HeaderMap, StatusCode,
    header::{AsHeaderName, DATE, RETRY_AFTER},
};

use crate::{Places, ResponseBody};

/// For a 429 that does not say.
const USUAL_PAUSE: Duration = Duration::from_secs(1);
/// So that one wrong header cannot stop a fleet for days. If it was right, the next call is told again.
const LONGEST_PAUSE: Duration = Duration::from_secs(3_600);

/// The response of a client that a [`ClientLayer`](super::ClientLayer) can wrap.
pub trait VendorResponse {
    /// What the caller gets.
    type Holding;

    /// Keeps the call's `places` until the body has ended.
    fn holding(self, places: Places) -> Self::Holding;

    /// Its status and its headers.
    fn head(&self) -> (StatusCode, &HeaderMap);

    /// Where the layer puts the call's verdict.
    fn extensions_mut(&mut self) -> &mut Extensions;
}

impl<B> VendorResponse for http::Response<B> {
    type Holding = http::Response<ResponseBody<B>>;

    fn holding(self, places: Places) -> Self::Holding {
        self.map(|body| ResponseBody::holding(body, places))
    }

    fn head(&self) -> (StatusCode, &HeaderMap) {
        (self.status(), self.headers())
    }

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }
}

#[cfg(feature = "reqwest-013")]
impl VendorResponse for reqwest::Response {
    type Holding = Self;

    fn holding(self, places: Places) -> Self {
        use reqwest::ResponseBuilderExt;

        if places.is_empty() {
            return self;
        }
        // On the way back, the URL is read from an extension that only a builder can set.
        let mut with_url = http::Response::builder().url(self.url().clone());
        let mut response = http::Response::from(self).holding(places).map(reqwest::Body::wrap);
        response
            .extensions_mut()
            .extend(with_url.extensions_mut().map(std::mem::take).unwrap_or_default());
        response.into()
    }

    fn head(&self) -> (StatusCode, &HeaderMap) {
        (self.status(), self.headers())
    }

    fn extensions_mut(&mut self) -> &mut Extensions {
        self.extensions_mut()
    }
}

/// How long a 429 with these `headers` asks to be left alone.
pub(super) fn pause(headers: &HeaderMap) -> Duration {
    let date = |name| httpdate::parse_http_date(text(headers, name)?).ok();
    // By the vendor's own clock, if it tells that.
    let until_the_date = || {
        let wait = date(RETRY_AFTER)?.duration_since(date(DATE).unwrap_or_else(SystemTime::now));
        Some(wait.unwrap_or_default().as_secs_f64())
    };
    let seconds = number(headers, "retry-after-ms").map(|millis| millis / 1_000.0);
    let seconds = seconds.or_else(|| number(headers, RETRY_AFTER)).or_else(until_the_date);
    seconds.map_or(USUAL_PAUSE, |it| Duration::from_secs_f64(it.min(LONGEST_PAUSE.as_secs_f64())))
}

/// Some vendors send fractions, and some -1 for "unknown".
pub(super) fn number(headers: &HeaderMap, name: impl AsHeaderName) -> Option<f64> {
    text(headers, name)?.parse().ok().filter(|number| *number >= 0.0)
}

fn text(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    Some(headers.get(name)?.to_str().ok()?.trim())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pause_is_read_in_every_form_and_is_bounded() {
        const NOON: (&str, &str) = ("date", "Sun, 06 Nov 1994 12:00:00 GMT");
        for (lines, millis) in [
            (&[("retry-after", "7")][..], 7_000),
            (&[("retry-after", "0.5")], 500),
            (&[("retry-after", "7"), ("retry-after-ms", "6200")], 6_200),
            (&[("retry-after", "Sun, 06 Nov 1994 12:00:30 GMT"), NOON], 30_000),
            (&[("retry-after", "Sun, 06 Nov 1994 12:00:30 GMT")], 0),
            (&[("retry-after", "1e99")], 3_600_000),
            (&[("retry-after", "inf")], 3_600_000),
            (&[("retry-after", "-1")], 1_000),
            (&[("retry-after", "NaN")], 1_000),
            (&[], 1_000),
        ] {
            let headers =
                lines.iter().map(|(name, value)| (name.parse().unwrap(), value.parse().unwrap()));
            assert_eq!(pause(&headers.collect()).as_millis(), millis, "{lines:?}");
        }
    }
}
