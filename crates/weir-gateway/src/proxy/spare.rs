//! A request's head, kept in case it must be sent again.
//!
//! Nearly all are thrown away unused. A clone would cost several allocations, and keep the
//! connection's read buffer alive until the response, so the text is copied into one.

use http::{Extensions, HeaderName, HeaderValue, Method, Request, Uri, Version, request::Parts};

pub(super) struct Spare {
    method: Method,
    version: Version,
    /// The target, and then a line for each name and each value. None can hold a line break.
    lines: Vec<u8>,
    extensions: Extensions,
}

impl Spare {
    pub(super) fn of(parts: &Parts) -> Self {
        let target = parts.uri.path_and_query().map_or("/", |target| target.as_str());
        let mut lines = Vec::with_capacity(256);
        lines.extend_from_slice(target.as_bytes());
        for (name, value) in &parts.headers {
            for line in [name.as_ref(), value.as_bytes()] {
                lines.push(b'\n');
                lines.extend_from_slice(line);
            }
        }
        let extensions =
            if parts.extensions.is_empty() { Extensions::new() } else { parts.extensions.clone() };
        Self { method: parts.method.clone(), version: parts.version, lines, extensions }
    }

    /// `upstream` has the scheme and the authority, if the target is to have them.
    pub(super) fn into_request<B>(
        self,
        upstream: http::uri::Builder,
        body: B,
    ) -> Option<Request<B>> {
        let mut lines = self.lines.split(|byte| *byte == b'\n');
        let uri: Uri = upstream.path_and_query(lines.next()?).build().ok()?;
        let mut request = Request::builder()
            .method(self.method)
            .version(self.version)
            .uri(uri)
            .body(body)
            .ok()?;
        while let Some((name, value)) = lines.next().zip(lines.next()) {
            request
                .headers_mut()
                .append(HeaderName::from_bytes(name).ok()?, HeaderValue::from_bytes(value).ok()?);
        }
        *request.extensions_mut() = self.extensions;
        Some(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_head_comes_back_as_it_was() {
        let request = Request::put("https://a:1/b?c").version(Version::HTTP_2).extension(7_u8);
        let lines: [(&str, &[u8]); 4] = [("x", b""), ("y", b"\xff: \t"), ("x", b"1"), ("z", b"")];
        let request =
            lines.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let (parts, ()) = request.body(()).unwrap().into_parts();
        let upstream = Uri::builder().scheme("https").authority("a:1");
        let (again, ()) = Spare::of(&parts).into_request(upstream, ()).unwrap().into_parts();
        assert_eq!(format!("{again:?}"), format!("{parts:?}"));
        assert_eq!(again.extensions.get(), Some(&7_u8));
    }
}
