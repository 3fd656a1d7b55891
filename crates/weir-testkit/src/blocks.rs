//! Many blocks at once, for tests that cannot wait to set each.

use std::{
    iter,
    time::{SystemTime, UNIX_EPOCH},
};

use crate::Deployment;

const RULES: &str = "weir:{AAAAAAAAAAAAAAAAAAAAAA}:~rules";
const HOUR_MS: u128 = 3_600_000;
const MARK: &str = "1:1";

/// Blocks `digests` under `limit` for an hour, and invented clients up to `total` rules.
///
/// It writes the keys of stored format 1 itself, under the default prefix.
pub fn write_blocks(redis: &Deployment, limit: &str, digests: &[String], total: usize) {
    let now = SystemTime::now().duration_since(UNIX_EPOCH).expect("it is after 1970");
    let end = now.as_millis() + HOUR_MS;
    let (value, end, ends) = (format!("{end} block"), end.to_string(), format!("{RULES}:ends"));
    let mut rng = fastrand::Rng::with_seed(1);
    let invented = iter::repeat_with(|| invented_digest(&mut rng));
    let all = digests.iter().cloned().chain(invented).take(total);
    let fields: Vec<String> = all.map(|digest| format!("{digest} {limit}")).collect();

    let node = redis.node_of(RULES);
    for fields in fields.chunks(5_000) {
        let (mut hset, mut zadd) = (vec!["HSET", RULES], vec!["ZADD", &ends]);
        for field in fields {
            hset.extend([field.as_str(), &value]);
            zadd.extend([end.as_str(), field]);
        }
        node.query::<()>(&hset);
        node.query::<()>(&zadd);
    }
    node.query::<()>(&["HSET", RULES, "mark", MARK]);
    for key in [RULES, &ends] {
        node.query::<()>(&["PEXPIREAT", key, &end]);
    }
}

/// Random, as real ones are: an instance's tables rely on that. The last character has two bits.
fn invented_digest(rng: &mut fastrand::Rng) -> String {
    iter::repeat_with(|| rng.alphanumeric()).take(21).chain(['A']).collect()
}
