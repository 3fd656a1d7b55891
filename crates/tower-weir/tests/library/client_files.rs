//! A plan's file of clients.

use std::fs;

use tower_weir::{Identity, Policy, config::PolicyConfig};

/// Of `hunter2`.
const HASH: &str = "f52fbd32b2b3b86ff88ef6c490628285f482af15ddcb29541f94bcf526a3f6c7";

fn load_with(key: &str, write: impl FnOnce(&std::path::Path)) -> Result<Policy, String> {
    let directory = tempfile::tempdir().unwrap();
    fs::write(directory.path().join("team.txt"), "#").unwrap();
    write(directory.path());
    let plans = "plans.pro = { rate = '9/s', clients = 'pro.txt' }\n\
                 plans.team = { rate = '5/s', clients = 'team.txt' }";
    let text = format!("[[limit]]\nname = 'api'\nrate = '1/s'\nburst = 2\nkey = {key}\n{plans}");
    let config = toml::from_str::<PolicyConfig>(&text).unwrap().relative_to(directory.path());
    assert_eq!(config.files().count(), 2);
    let policy = config.builder().and_then(|policy| policy.build());
    policy
        .map_err(|error| error.to_string().replace(&format!("{}/", directory.path().display()), ""))
}

fn load(key: &str, pro: impl AsRef<[u8]>) -> Result<Policy, String> {
    load_with(key, |directory| fs::write(directory.join("pro.txt"), pro).unwrap())
}

fn burst(policy: &Policy, client: Identity) -> u64 {
    policy.bucket("api", client).unwrap().quota().capacity()
}

#[test]
fn a_file_is_read_as_people_save_it() {
    let clean = format!("first\nsha256:{HASH}\na#b\nlast\n");
    for text in [
        clean.clone(),
        format!("\u{feff}{clean}"),
        format!("{clean}\u{feff}{clean}"),
        clean.replace('\n', "\r\n"),
        clean.replace('\n', " \t\u{a0}\n\n  "),
        clean.replace('\n', " # other\n#other\n"),
        clean.trim_end().to_owned(),
        clean.replace(HASH, &HASH.to_uppercase()),
        clean.replace("sha256:", "SHA256: "),
        clean.replace("first", "\"first\""),
        clean.replace("first", "'first'"),
    ] {
        let policy = load("'bearer'", &text).unwrap();
        let bursts = ["first", "hunter2", "a#b", "last", "other", "a", ""];
        assert_eq!(
            bursts.map(|key| burst(&policy, Identity::new(key))),
            [9, 9, 9, 9, 2, 2, 2],
            "{text:?}"
        );
    }
}

#[test]
fn a_table_is_read_as_spreadsheets_and_psql_save_it() {
    for text in [
        "k1,Acme Inc\nk2,\"Müller, Sohn & \"\"Co\"\" #1\"\n",
        "k1;Acme, Inc\r\n;\r\nk2;\r\n",
        "k1\tAcme Inc\n\tNobody\tx\nk2\tB\n",
        "\"k1\",\"Acme\"\n\"k2\",\n",
        "key,name\nk1,Acme\nk2,B",
        "\u{feff}sep=;\nAPI Key;Firma\nk1;Acme\nk2;B",
        "Pro customers 2026\n\nkey\nk1\nk2",
        "Customers,\n,\nName,API-Key\nAcme,k1\nB,k2",
        "id,name,api_key\n1,Acme,k1\n2,B,k2\n3,Nobody,",
        " api_key |   name\n---------+----------\n k1      | Acme, Inc\n k2      |\n(2 rows)\n\n",
        "api_key|name\nk1|Acme\nk2|B\n(2 rows)",
        " k1 | Acme\n k2 | B\n",
        "id,name,license_key\n1,Acme,k1\n2,B,k2",
        "created_at,partner_token\n1,k1\n2,k2",
        "Firma;API Key\nAcme;k1\nB;k2",
        "key,created_at\nk1,1\nk2,2",
        "Name,API key\nShop #1,k1\n#1 Plumbing,k2\n# Acme,Nobody",
        "#,Name,API key\n1,Acme,k1\n2,B,k2",
        "Account #,API key\n1,k1\n2,k2",
        "id,key_value\n1,k1\n2,k2",
        "Client,Licence\nAcme,k1\nB,k2",
        "Pro, December;\nName;API key\nAcme, Inc;k1\nB;k2",
    ] {
        let policy = load("'header:key'", text).unwrap();
        let keys =
            ["k1", "k2", "key", "api_key", "API Key", "Name", "Acme", "Nobody", "1", "Customers"];
        let listed = keys.into_iter().filter(|key| burst(&policy, Identity::new(key)) == 9);
        assert_eq!(listed.collect::<Vec<_>>(), ["k1", "k2"], "{text:?}");
    }
    for (text, key) in [
        ("key,Acme Inc", "key"),
        ("\"a|b c\"", "a|b c"),
        ("key\na;b", "a;b"),
        ("tenant-256\nb", "tenant-256"),
        ("test-key\nb", "test-key"),
    ] {
        assert_eq!(burst(&load("'header:key'", text).unwrap(), Identity::new(key)), 9, "{text}");
    }
}

#[test]
fn a_line_names_an_address_or_the_parts_of_a_combined_key() {
    let ip = |text: &str| Identity::ip(text.parse().unwrap());
    let policy = load("['ip', 'basic']", "2001:db8::1 \t ada lovelace\nip:10.0.0.1").unwrap();
    assert_eq!(burst(&policy, ip("2001:db8::2").and(Identity::new("ada lovelace"))), 9);
    assert_eq!(burst(&policy, ip("2001:db8::2").and(Identity::new("ada"))), 2);
    assert_eq!(burst(&policy, ip("10.0.0.1")), 9);
}

#[test]
fn a_client_in_two_plans_is_refused_with_both_lines_and_not_the_key() {
    let error = load_with("'bearer'", |directory| {
        fs::write(directory.join("pro.txt"), "a\n\nhunter2\n").unwrap();
        fs::write(directory.join("team.txt"), format!("# b\nsha256:{HASH}")).unwrap();
    });
    let cause =
        r#"one client is in two plans: "pro" (pro.txt, line 3) and "team" (team.txt, line 2)"#;
    assert_eq!(error.unwrap_err(), format!("limit \"api\": {cause}"));
}

#[test]
fn a_line_that_would_be_misread_is_refused_with_its_number_and_not_its_text() {
    for (key, text, cause) in [
        ("'ip'", &b"10.0.0.1\nhunter2"[..], "pro.txt, line 2: the key is ip"),
        ("'bearer'", b"\n\nsha256:hunter2", "pro.txt, line 3: sha256: must be followed by"),
        ("'bearer'", b"a\nhunter2,\"Acme\nb,\"c\"", "line 2: a quote is not closed"),
        ("'bearer'", b"hunter2 Acme", "line 1: it has a space"),
        ("'bearer'", b"hunter2 Acme,Inc", "line 1: a bearer token has no spaces"),
        ("'basic'", b"hunter2|Acme", "line 1: a | may part columns"),
        ("'basic'", "\u{201c}hunter2\u{201d}".as_bytes(), "line 1: it has a curly quote"),
        ("'basic'", b"1.23457E+15,hunter2", "line 1: a spreadsheet has rounded"),
        ("'bearer'", b"name,old_key,new_key\nA,hunter2,b", "line 1: the header does not tell"),
        ("'bearer'", b"id,name,value\n1,A,hunter2", "line 1: the header does not tell"),
        ("'bearer'", b",hunter2,Acme", "line 1: no row has a client"),
        ("'bearer'", b",,\r\n,,\r\n", "line 1: no row has a client"),
        ("'bearer'", b"name,api_key\nShop #a,hunter2", "line 2: it has fewer columns"),
        ("'bearer'", b"", "pro.txt: it is empty"),
        ("'bearer'", b"\xef\xbb\xbf\r\n", "pro.txt: it is empty"),
        ("'bearer'", b"SHA256:abc123", "line 1: sha256: must be followed by"),
        ("'host'", b"https://hunter2.example", "line 1: the key is host"),
        ("'host'", b"*.hunter2.example", "line 1: the key is host"),
        ("'global'", b"hunter2", "no clients to list"),
        ("'bearer'", b"a\nhunter2\xe9", "pro.txt: line 2 is not UTF-8"),
        ("'bearer'", b"\xff\xfea\0", "line 1 is not UTF-8"),
        ("'bearer'", b"a\0\n\0", "line 1: there is a control character"),
        ("'bearer'", b"# keys\rhunter2\rb", "line 1: there is a control character"),
    ] {
        let error = load(key, text).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hunter2"), "{error}");
    }
}

#[test]
fn a_file_that_is_missing_or_past_a_bound_is_refused() {
    assert!(load("'bearer'", "#\n".repeat(2_500_000)).is_ok());
    let sparse = |directory: &std::path::Path| {
        fs::File::create(directory.join("pro.txt")).unwrap().set_len((256 << 20) + 1).unwrap();
    };
    for (error, cause) in [
        (load("'bearer'", "\n".repeat(2_500_001)), "more than 2500000 lines"),
        (load_with("'bearer'", sparse), "larger than 256 MiB"),
        (load_with("'bearer'", |_| {}), "cannot read pro.txt"),
        (
            load_with("'bearer'", |at| fs::create_dir(at.join("pro.txt")).unwrap()),
            "not a plain file",
        ),
    ] {
        assert!(error.as_ref().unwrap_err().contains(cause), "{error:?}");
    }
}

#[test]
fn the_column_that_is_named_like_the_limit_s_key_comes_first() {
    let policy = load("'header:x-tenant-id'", "api_key,tenant_id\nk1,t1").unwrap();
    assert_eq!(["k1", "t1"].map(|key| burst(&policy, Identity::new(key))), [2, 9]);
}
