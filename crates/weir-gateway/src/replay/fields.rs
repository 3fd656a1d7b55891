//! What a line of any format says of its request.

use std::borrow::Cow;

use http::HeaderName;
use tower_weir::internal::replay::Need;

/// `None` if the format does not have it. An empty text says that the request did not.
pub(super) type Field<'a> = Option<Cow<'a, str>>;

#[derive(Default)]
pub(super) struct Fields<'a> {
    pub(super) time: Field<'a>,
    /// The seconds that it took, if its time is that of its end.
    pub(super) took: f64,
    pub(super) peer: Field<'a>,
    /// Whether that is the client, as the server that wrote the log found it behind its proxies.
    pub(super) is_peer_the_client: bool,
    pub(super) method: Field<'a>,
    pub(super) target: Field<'a>,
    /// Whether that is the path alone.
    pub(super) lacks_query: bool,
    pub(super) host: Field<'a>,
    pub(super) user: Field<'a>,
    pub(super) status: Field<'a>,
    /// Those of the wanted ones that it knows.
    pub(super) headers: Vec<(HeaderName, Cow<'a, str>)>,
    /// The gateway's own `KEY=DIGEST` for each key.
    pub(super) clients: Field<'a>,
}

impl Fields<'_> {
    pub(super) fn has_header(&self, wanted: &HeaderName) -> bool {
        self.headers.iter().any(|(name, _)| name == wanted)
    }

    pub(super) fn meet(&self, need: &Need) -> bool {
        match need {
            Need::Host => self.host.is_some(),
            Need::Query => !self.lacks_query,
            Need::Header(name) => self.has_header(name),
            Need::User => self.user.is_some(),
            _ => false,
        }
    }
}

/// Logs write a dash for what is not there.
pub(super) fn or_empty(text: Cow<'_, str>) -> Cow<'_, str> {
    if text == "-" { Cow::Borrowed("") } else { text }
}

/// The method and the target of `GET / HTTP/1.1`.
pub(super) fn request_line(line: &str) -> Option<(&str, &str)> {
    let (method, rest) = line.split_once(' ')?;
    Some((
        method,
        rest.rsplit_once(' ')
            .filter(|(_, version)| version.starts_with("HTTP/"))
            .map_or(rest, |it| it.0),
    ))
}
