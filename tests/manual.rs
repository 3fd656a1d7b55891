//! The manual's reference agrees with the gateway. `scripts/manual --generate` rewrites what is made from it.

use std::{env, fs};

use serde_json::Value;

use crate::support::*;

fn assert_generated(path: &str, text: &str) {
    if env::var_os("WEIR_GENERATE").is_some() {
        fs::write(root().join(path), text).unwrap();
    }
    let is_current = fs::read_to_string(root().join(path)).is_ok_and(|found| found == text);
    assert!(is_current, "{path} is out of date; run scripts/manual --generate");
}

fn printed(words: &[&str]) -> String {
    let (code, printed) = run(binary().env_clear().args(words));
    assert_eq!(code, 0, "{printed}");
    printed
}

#[test]
fn the_schema_is_generated() {
    assert_generated("docs/weir.schema.json", &printed(&["schema"]));
}

#[test]
fn the_page_of_commands_is_generated() {
    let help = printed(&["--help"]);
    let mut page = format!(
        "# Commands\n\nThis page is generated from `weir-gateway --help`.\n\n```text\n{help}```\n"
    );
    let listed = help.lines().skip_while(|line| *line != "Commands:").skip(1);
    for command in
        listed.map_while(|line| line.split_whitespace().next()).filter(|it| *it != "help")
    {
        page += &format!("\n## {command}\n\n```text\n{}```\n", printed(&[command, "--help"]));
    }
    assert_generated("docs/reference/commands.md", &page);
}

#[test]
fn every_key_of_the_schema_is_in_the_reference() {
    fn keys(schema: &Value) -> Vec<String> {
        let own = schema["properties"].as_object().into_iter().flat_map(|it| it.keys().cloned());
        let fields = schema.as_object().into_iter().flat_map(|it| it.values());
        own.chain(fields.chain(schema.as_array().into_iter().flatten()).flat_map(keys)).collect()
    }
    let read = |page| fs::read_to_string(root().join("docs/reference").join(page)).unwrap();
    let manual = read("settings.md") + &read("metering.md");
    let code = manual.split('`').skip(1).step_by(2);
    let named: Vec<_> =
        code.flat_map(|it| it.split(|c: char| !c.is_alphanumeric() && c != '_')).collect();
    let mut keys = keys(&serde_json::from_str(&printed(&["schema"])).unwrap());
    assert!(keys.len() > 80);
    keys.retain(|key| !named.contains(&key.as_str()));
    assert_eq!(keys, [""; 0]);
}

#[test]
fn every_block_of_envoy_rules_passes_check() {
    let directory = tempfile::tempdir().unwrap();
    let file = directory.path().join("rules.yaml");
    let mut blocks = manual_blocks("yaml");
    blocks.retain(|block| block.starts_with("domain:"));
    assert!(!blocks.is_empty());
    for rules in blocks {
        fs::write(&file, rules).unwrap();
        printed(&["check", file.to_str().unwrap()]);
    }
}
