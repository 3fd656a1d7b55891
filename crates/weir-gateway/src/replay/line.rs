//! From a line's text to the request that limits see.

use std::{
    net::{IpAddr, SocketAddr},
    sync::Arc,
    time::Duration,
};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::{
    HeaderName, HeaderValue, Request, StatusCode,
    header::{AUTHORIZATION, HOST},
    request::Parts,
};
use tower_weir::{
    Identity, Policy,
    internal::replay::{Client, Need, Record},
};

use super::{common, fields::Fields, json, time::Times};
use crate::actions::limits::Directory;

pub(super) struct LineReader {
    policy: Policy,
    needs: Vec<Need>,
    /// The headers that some limit reads.
    wanted: Vec<HeaderName>,
    directory: Arc<Directory>,
    /// That which the gateway's own lines must have, if the config lists any client.
    pub(super) secret_mark: Option<String>,
    times: Times,
}

pub(super) struct Line {
    pub(super) time: Duration,
    pub(super) request: Parts,
    pub(super) status: Option<StatusCode>,
    has_address: bool,
    /// Those of the limits' other needs that it meets.
    has: Vec<Need>,
    /// In place of an address.
    peer_name: Option<String>,
    /// By their keys, from the gateway's own log.
    clients: Vec<(String, Client<'static>)>,
}

impl LineReader {
    pub(super) fn new(
        policy: Policy,
        mut needs: Vec<Need>,
        trusts_proxies: bool,
        directory: Arc<Directory>,
    ) -> Self {
        needs.retain(|need| *need != Need::Address);
        let of_limits = needs
            .iter()
            .filter_map(|need| if let Need::Header(name) = need { Some(name) } else { None });
        let mut wanted: Vec<_> =
            of_limits.chain(trusts_proxies.then(|| policy.client_ip_header())).cloned().collect();
        wanted.sort_by(|a, b| a.as_str().cmp(b.as_str()));
        wanted.dedup();
        Self { policy, needs, wanted, directory, secret_mark: None, times: Times::default() }
    }

    /// The error says why it is no request.
    pub(super) fn read(&mut self, text: &str) -> Result<Line, &'static str> {
        let fields = match text.starts_with('{') {
            true => json::parse(text, &self.wanted).ok_or("it is no JSON object with a path")?,
            false => common::parse(text, &self.wanted)
                .ok_or("it is no request in the common or combined format")?,
        };
        let time = self.times.read(fields.time.as_deref().ok_or("it has no time")?);
        let time = time.ok_or("its time cannot be read, or has no zone")?;
        // Below a second, the difference is lost in most logs' times.
        let took = Duration::try_from_secs_f64(fields.took).ok().filter(|took| took.as_secs() > 0);

        let peer = fields.peer.as_deref().and_then(|hops| hops.rsplit(',').next()).map(str::trim);
        let address = peer.and_then(|peer| {
            peer.parse().or_else(|_| peer.parse().map(|it: SocketAddr| it.ip())).ok()
        });
        // A proxy's own address says nothing of the client.
        let is_the_client = |address| {
            fields.is_peer_the_client
                || !self.policy.trusts(address)
                || fields.has_header(self.policy.client_ip_header())
        };
        Ok(Line {
            time: time.saturating_sub(took.unwrap_or_default()),
            request: self.request(&fields, address)?,
            status: fields
                .status
                .as_deref()
                .and_then(|status| StatusCode::from_bytes(status.as_bytes()).ok()),
            has_address: address.is_some_and(is_the_client),
            has: self.needs.iter().filter(|need| fields.meet(need)).cloned().collect(),
            peer_name: peer
                .filter(|peer| address.is_none() && !["", "-"].contains(peer))
                .map(str::to_owned),
            clients: fields
                .clients
                .as_deref()
                .map_or(Ok(Vec::new()), |clients| self.clients(clients))?,
        })
    }

    fn request(&self, fields: &Fields<'_>, address: Option<IpAddr>) -> Result<Parts, &'static str> {
        let (mut request, ()) = Request::new(()).into_parts();
        request.method =
            fields.method.as_deref().and_then(|it| it.parse().ok()).ok_or("it has no method")?;
        request.uri = fields
            .target
            .as_deref()
            .and_then(|it| it.parse().ok())
            .ok_or("its path is none that a server takes")?;
        if let Some(address) = address {
            request.extensions.insert(SocketAddr::new(address, 0));
        }
        let mut add = |name: &HeaderName, value: &str| {
            if let Some(value) =
                HeaderValue::from_bytes(value.as_bytes()).ok().filter(|value| !value.is_empty())
            {
                request.headers.append(name, value);
            }
        };
        fields.headers.iter().for_each(|(name, value)| add(name, value));
        if let Some(host) = fields.host.as_deref().filter(|_| self.needs.contains(&Need::Host)) {
            add(&HOST, host);
        }
        let user = fields
            .user
            .as_deref()
            .filter(|user| !user.is_empty() && self.needs.contains(&Need::User));
        if let Some(user) = user.filter(|_| !fields.has_header(&AUTHORIZATION)) {
            add(&AUTHORIZATION, &format!("Basic {}", STANDARD.encode(format!("{user}:"))));
        }
        Ok(request)
    }

    fn clients(&self, text: &str) -> Result<Vec<(String, Client<'static>)>, &'static str> {
        if self.secret_mark.as_ref().is_some_and(|mark| !text.ends_with(mark)) {
            return Err(
                "it was written under another WEIR_SECRET, so the clients of plans and overrides cannot be found",
            );
        }
        let client = |pair: &str| {
            let (key, digest) = pair.split_once('=').filter(|(key, _)| *key != "secret")?;
            let identity = || {
                self.directory
                    .get(digest)
                    .map(|it| it.identity)
                    .or_else(|| Identity::from_digest(digest).ok())
            };
            Some((
                key.to_owned(),
                if digest == "-" { Client::Missing } else { Client::Is(identity()?, None) },
            ))
        };
        Ok(text.split(' ').filter_map(client).collect())
    }
}

impl Record for Line {
    fn has(&self, need: &Need) -> bool {
        if *need == Need::Address { self.has_address } else { self.has.contains(need) }
    }

    fn client(&self, key: &str) -> Option<Client<'_>> {
        match &self.peer_name {
            _ if key == "ip" && self.has_address => None,
            Some(name) if key == "ip" => Some(Client::Is(Identity::new(name), Some(name))),
            _ => self.clients.iter().find(|(other, _)| other == key).map(|(_, client)| *client),
        }
    }
}
