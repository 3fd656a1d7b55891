//! Who may see more than the metrics: this host, and whoever has a token.

use std::{
    net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr},
    path::Path,
    sync::LazyLock,
};

use anyhow::{Result, ensure};
use base64::{Engine, engine::general_purpose::STANDARD};
use http::{header::AUTHORIZATION, request::Parts};
use sha2::{Digest, Sha256};

use crate::{config::read_text, logging::Sampler};

/// Not all of loopback: Istio's sidecar brings other hosts' requests from 127.0.0.6.
const THIS_HOST: [IpAddr; 2] = [IpAddr::V4(Ipv4Addr::LOCALHOST), IpAddr::V6(Ipv6Addr::LOCALHOST)];

/// So that a name in the wrong column is not taken for one.
const SHORTEST_TOKEN: usize = 20;

/// The hashes of the tokens in a file of `TOKEN,NAME` lines. A token may be `sha256:HEX`.
pub(crate) fn read_tokens(path: &Path) -> Result<Vec<Vec<u8>>> {
    let text = read_text(path)?;
    let firsts =
        text.lines().filter_map(|line| line.trim_start_matches('\u{feff}').split(',').next());
    let is_a_token = |cell: &&str| {
        !cell.is_empty() && !cell.starts_with('#') && !cell.eq_ignore_ascii_case("token")
    };
    let tokens = firsts.map(|cell| cell.trim().trim_matches('"')).filter(is_a_token);
    ensure!(
        !tokens
            .clone()
            .any(|token| token.len() < SHORTEST_TOKEN || token.contains([';', ' ', '\t'])),
        "{}: a token needs {SHORTEST_TOKEN} characters, and no space or semicolon; write each line as TOKEN,NAME",
        path.display()
    );
    let hash = |token: &str| match token.strip_prefix("sha256:") {
        Some(digits) => hex::decode(digits).ok().filter(|hash| hash.len() == 32),
        None => Some(Sha256::digest(token).to_vec()),
    };
    let wrong = || anyhow::anyhow!("{}: sha256: must be followed by 64 hex digits", path.display());
    tokens.map(|token| hash(token).ok_or_else(wrong)).collect()
}

/// The file is read for each request, so that a token can be taken away at once.
pub(super) async fn is_allowed(request: &Parts, tokens: Option<&Path>) -> bool {
    let peer = request.extensions.get::<SocketAddr>();
    if peer.is_some_and(|peer| THIS_HOST.contains(&peer.ip().to_canonical())) {
        return true;
    }
    let (Some(shown), Some(path)) = (token(request), tokens.map(Path::to_owned)) else {
        return false;
    };
    // Hashes are compared, so the time that it takes tells nothing of a token.
    let is_listed = move || match read_tokens(&path) {
        Ok(all) => all.contains(&Sha256::digest(shown).to_vec()),
        Err(error) => {
            static BAD_FILE: LazyLock<Sampler> = LazyLock::new(Sampler::default);
            if BAD_FILE.sample().is_some() {
                tracing::warn!("no token is accepted until admin_tokens is mended: {error:#}");
            }
            false
        }
    };
    tokio::task::spawn_blocking(is_listed).await.unwrap_or(false)
}

/// A browser sends it as the password of any user.
fn token(request: &Parts) -> Option<Vec<u8>> {
    let (scheme, rest) = request.headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    if scheme.eq_ignore_ascii_case("basic") {
        let pair = STANDARD.decode(rest.trim()).ok()?;
        return pair.splitn(2, |byte| *byte == b':').nth(1).map(<[u8]>::to_vec);
    }
    scheme.eq_ignore_ascii_case("bearer").then(|| rest.trim().into())
}
