//! Many blocks at once, for tests that cannot wait to set each.

use std::time::{SystemTime, UNIX_EPOCH};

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
    // A digest's last character holds only two bits.
    let invented = (0..).map(|number| format!("{number:021}A"));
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
