//! The JSON Schema of the config file.

use std::fs;

use crate::support::*;

const SHIPPED: &str = "docs/weir.schema.json";

fn schema() -> impl Fn(&str) -> Result<(), String> {
    let mut schemas = boon::Schemas::new();
    let path = root().join(SHIPPED).canonicalize().unwrap();
    let schema = boon::Compiler::new().compile(path.to_str().unwrap(), &mut schemas).unwrap();
    move |config| {
        let config: serde_json::Value = toml::from_str(config).unwrap();
        schemas.validate(&config, schema).map_err(|error| format!("{error:#}"))
    }
}

#[test]
fn it_takes_every_shipped_config_and_what_check_prints() {
    let validate = schema();
    let (code, printed) = run(binary().arg("check").arg(root().join("examples/site.toml")));
    assert_eq!(code, 0);
    for config in shipped_configs().into_iter().chain([printed]) {
        assert_eq!(validate(&config), Ok(()), "{config}");
    }
}

#[test]
fn it_agrees_with_check_on_odd_spellings_and_on_mistakes() {
    let validate = schema();
    for (top, limit, is_valid) in [
        ("headers = 'IETF-12'", "mode = 'Shadow'", true),
        ("redis.urls = 'redis://127.0.0.1:1'", "key = ['Host', 'Query: k']", true),
        ("proxy.max_deadline = 0", "refund_on = [503, '2XX']", true),
        ("cors.origins = '*'", "refund_on = 503", true),
        ("block.ips = '::1'", "max_wait = 0", true),
        ("", "plans.pro.rate = '10 per second'", true),
        ("lisen = '127.0.0.1:1'", "", false),
        ("redis.url = 'redis://127.0.0.1:1'", "", false),
        ("denied.status = 200", "", false),
        ("cors.origins = ['app.example']", "", false),
        ("block.ips = ['office']", "", false),
        ("", "brust = 1", false),
        ("", "burst = '1'", false),
        ("", "concurrent = 1", false),
        ("", "mode = 'dry'", false),
        ("", "key = 'cookie'", false),
        ("", "paths = ['api']", false),
        ("", "plans.pro.burst = 1", false),
        ("", "plans.pro.rate = '10'", false),
    ] {
        let config = format!("{top}\n{ROOMY}{limit}");
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &config).unwrap();
        let (code, _) = run(binary().arg("check").arg(file.path()));
        assert_eq!([code == 0, validate(&config).is_ok()], [is_valid; 2], "{config}");
    }
    assert!(validate("").is_err());
}
