//! One marked secret, put into every place of a command or a config, is never printed.

use std::fs;

use tempfile::TempDir;
use weir_testkit::Server;

use crate::support::*;

const SECRET: &str = "sk_live_4eC39HqLyjWDarjt";

#[track_caller]
fn assert_keeps_it(words: &[String], directory: &TempDir) -> i32 {
    let (code, printed) = run(binary().args(words).current_dir(directory));
    assert!(!printed.to_lowercase().contains(&SECRET.to_lowercase()), "{words:?}: {printed}");
    code
}

#[test]
fn no_word_of_a_command_is_printed() {
    let (server, directory) = (Server::start(), TempDir::new().unwrap());
    let config = format!(
        "redis.urls = '{}'\n{ROOMY}key = 'bearer'\nwhen.x-partner = '{SECRET}'",
        server.url()
    );
    fs::write(directory.path().join("weir.toml"), config).unwrap();
    for line in [
        "check weir.toml",
        "explain --config weir.toml GET /a -H a:b --ip 10.0.0.1",
        "inspect --config weir.toml api client",
        "inspect --config weir.toml api --digest AAAAAAAAAAAAAAAAAAAAAA",
        "override --config weir.toml api client --rate 5/s --burst 5 --for 1h --force",
        "block --config weir.toml api client --for 1h --force",
        "clear --config weir.toml api client",
        "clear --config weir.toml api --digest AAAAAAAAAAAAAAAAAAAAAA",
        "top --config weir.toml --json",
    ] {
        let words: Vec<String> = line.split(' ').map(str::to_owned).collect();
        assert_eq!(assert_keeps_it(&words, &directory), 0, "{line}");
        for place in 0..=words.len() {
            let (before, after) = words.split_at(place);
            for after in [after, after.get(1..).unwrap_or_default()] {
                assert_keeps_it(&[before, &[SECRET.to_owned()], after].concat(), &directory);
            }
        }
    }
    for flag in
        "redis redis-timeout upstream listen admin rate burst key config log-format".split(' ')
    {
        assert_eq!(assert_keeps_it(&[format!("--{flag}={SECRET}")], &directory), 2, "{flag}");
    }
}

/// What names something is there to be shown, so a secret that is a valid name is left out here.
#[test]
fn no_key_or_value_of_a_config_is_printed() {
    let directory = TempDir::new().unwrap();
    let check = |name: &str, text: String| {
        fs::write(directory.path().join(name), text).unwrap();
        assert_keeps_it(&["check".to_owned(), name.to_owned()], &directory);
    };
    let top = "listen admin upstream forward_auth local_capacity trusted_proxies headers ipv6_prefix \
        exempt.paths exempt.ips block.ips cors.origins denied.status denied.body denied.html \
        server.workers server.idle_timeout redis.timeout redis.gather_slots redis.password_file \
        redis.ca_file redis.urls";
    for key in top.split(' ') {
        let urls = if key == "redis.urls" { "" } else { "redis.urls = 'redis://127.0.0.1:1'" };
        check("weir.toml", format!("{key} = '{SECRET}'\n{urls}\n{ROOMY}"));
    }
    let of_a_limit = "burst refill anchor timezone concurrent lease key on_missing paths except_paths \
        methods ips when when.authorization when.x-partner cost settle_from mode fallback max_wait \
        ban ban.for refund_on plan_from overrides overrides.a.rate plans.a.rate plans.a.clients";
    for key in of_a_limit.split(' ') {
        let rate = if key == "plans.a.clients" { "plans.a.rate = '5/s'" } else { "" };
        check("weir.toml", format!("{ROOMY}{key} = '{SECRET}'\n{rate}"));
    }
    for line in [
        "@",
        "@ = 1",
        "[@]",
        "[limit.@]",
        "key = 'bearer'\noverrides.@.rate = '5/s'",
        "overrides.@ = 1",
    ] {
        check("weir.toml", format!("{ROOMY}{}", line.replace('@', SECRET)));
    }
    for rule in [
        "@: 1",
        "value: @, rate: 5/s",
        "rate: @",
        "rate: 5/s, fallback: @",
        "rate_limit: { unit: @ }",
    ] {
        let rule = rule.replace('@', SECRET);
        check("rules.yaml", format!("domain: a\ndescriptors: [{{ key: k, {rule} }}]"));
    }
}
