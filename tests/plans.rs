//! A plan's file on a running gateway.

use std::{fs, io::Write, time::Instant};

use tempfile::TempDir;
use weir_testkit::{Process, wait_until};

use crate::support::*;

async fn burst_of(gateway: &Gateway, key: &str) -> String {
    let response = gateway.get(&format!("/?api_key={key}")).send().await.unwrap();
    let policy = response.headers()["ratelimit-policy"].to_str().unwrap();
    policy.split(';').nth(1).unwrap().to_owned()
}

#[tokio::test]
async fn files_reload_by_themselves_and_a_bad_one_changes_nothing() {
    let lists = TempDir::new().unwrap();
    let [pro, team, page] =
        ["pro.txt", "team.txt", "denied.txt"].map(|name| lists.path().join(name));
    let customers: String = (0..20_000).map(|number| format!("customer-{number}\r\n")).collect();
    fs::write(&pro, &customers).unwrap();
    fs::write(&team, "# nobody").unwrap();
    fs::write(&page, "\u{feff}old").unwrap();
    let gateway = Gateway::start(&format!(
        "[denied]\nbody = {page:?}\n[[limit]]\nname = 'api'\nrate = '1/day'\nkey = 'query:api_key'\n\
         plans.pro = {{ rate = '100/day', clients = {pro:?} }}\n\
         plans.team = {{ rate = '50/day', clients = {team:?} }}\n"
    ));
    assert_eq!(burst_of(&gateway, "customer-19999").await, "q=100");
    assert_eq!(burst_of(&gateway, "hunter2").await, "q=1");

    fs::write(&team, "hunter2\n").unwrap();
    gateway.until_logged("reloaded the limits", 1).await;
    assert_eq!(burst_of(&gateway, "hunter2").await, "q=50");

    // As an editor saves: beside the file, and then over it.
    fs::write(lists.path().join("new"), customers + "hunter2").unwrap();
    fs::rename(lists.path().join("new"), &pro).unwrap();
    gateway.until_logged("pro.txt, line 20001) and", 1).await;
    assert_eq!(burst_of(&gateway, "hunter2").await, "q=50");
    fs::remove_file(&team).unwrap();
    gateway.until_logged("cannot read", 1).await;
    assert_eq!(burst_of(&gateway, "hunter2").await, "q=50");

    fs::write(&team, "# nobody").unwrap();
    gateway.until_logged("reloaded the limits", 2).await;
    assert_eq!(burst_of(&gateway, "hunter2").await, "q=100");
    assert!(!gateway.log().contains("hunter2"));

    let denial = async || gateway.get("/").send().await.unwrap().text().await.unwrap();
    assert_eq!([denial().await, denial().await], ["ok\n", "old"]);
    fs::write(&page, "new").unwrap();
    gateway.until_logged("reloaded the limits", 3).await;
    assert_eq!(denial().await, "new");
}

#[tokio::test]
async fn a_list_goes_live_only_once_its_writer_has_closed_it() {
    let lists = TempDir::new().unwrap();
    let pro = lists.path().join("pro.txt");
    fs::write(&pro, "first\nlast\n").unwrap();
    let gateway = Gateway::start(&format!(
        "{ROOMY}key = 'query:api_key'\nplans.pro = {{ rate = '100/day', clients = {pro:?} }}"
    ));
    let mut export = fs::File::create(&pro).unwrap();
    export.write_all(b"first\nnew\n").unwrap();
    gateway.process.hang_up();
    gateway.until_logged("waits until this file is closed", 1).await;
    assert_eq!(
        [burst_of(&gateway, "last").await, burst_of(&gateway, "new").await],
        ["q=100", "q=1000"]
    );

    export.write_all(b"last\n").unwrap();
    drop(export);
    gateway.until_logged("reloaded the limits", 1).await;
    assert_eq!([burst_of(&gateway, "last").await, burst_of(&gateway, "new").await], ["q=100"; 2]);

    fs::write(&pro, "").unwrap();
    gateway.until_logged("it is empty", 1).await;
    assert_eq!(burst_of(&gateway, "last").await, "q=100");
}

#[tokio::test]
async fn a_file_whose_writer_cannot_be_seen_must_stay_the_same_for_two_seconds() {
    let service = Gateway::envoy("domain: shop", &[]);
    let started = Instant::now();
    mount_rules(&service.rules_path(), "domain: other");
    service.until_logged("reloaded the limits", 1).await;
    assert!(started.elapsed().as_millis() >= 2_000);
}

#[test]
fn check_warns_of_what_may_not_mean_what_it_says() {
    for (list, page, glob, warning) in [
        ("a\nhunter2,Acme", "", "*", None),
        ("a", "${retry-after}", "*", Some("stays as it is")),
        ("a # Acme, Inc", "${limit} ${retry_after}", "*bot/2.*", None),
    ] {
        let directory = TempDir::new().unwrap();
        let config = format!(
            "denied.body = 'page.txt'\n{ROOMY}key = 'query:k'\nwhen.user-agent = '{glob}'\n\
             plans.pro = {{ rate = '5/s', clients = 'pro.txt' }}"
        );
        for (name, text) in [("pro.txt", list), ("page.txt", page), ("weir.toml", &config)] {
            fs::write(directory.path().join(name), text).unwrap();
        }
        let (code, printed) = run(binary().arg("check").arg(directory.path().join("weir.toml")));
        assert!(code == 0 && !printed.contains("hunter2"), "{printed}");
        assert_eq!(printed.matches("WARN").count(), usize::from(warning.is_some()), "{printed}");
        assert!(printed.contains(warning.unwrap_or_default()), "{printed}");
    }
}

#[test]
fn a_sighup_while_the_lists_are_first_read_does_not_end_the_gateway() {
    let directory = TempDir::new().unwrap();
    let config = format!(
        "listen = '127.0.0.1:0'\n{ROOMY}key = 'query:k'\n\
         plans.b = {{ rate = '5/s', clients = 'long.txt' }}"
    );
    let long: String = (0..200_000).map(|number| format!("{number}\n")).collect();
    for (name, text) in [("long.txt", &long), ("weir.toml", &config)] {
        fs::write(directory.path().join(name), text).unwrap();
    }
    let log = directory.path().join("log");
    let mut command = binary();
    command
        .args(["--config", "weir.toml"])
        .current_dir(&directory)
        .env("RUST_LOG", "debug")
        .stderr(fs::File::create(&log).unwrap());
    let mut gateway = Process::spawn(&mut command).unwrap();
    let has_logged = |text| fs::read_to_string(&log).unwrap().contains(text);
    wait_until("it is reading the list", || has_logged("reading the config"));
    gateway.hang_up();
    wait_until("it listens", || {
        assert_eq!(gateway.exit_status(), None);
        has_logged("listening")
    });
}

#[tokio::test]
async fn a_config_goes_live_only_once_its_writer_has_closed_it() {
    let limit = |name: &str| format!("[[limit]]\nname = '{name}'\nrate = '9/day'\n");
    let gateway = Gateway::start(&(limit("a") + &limit("b")));
    let limits = async || gateway.health().await["limits"].as_array().unwrap().len();
    let mut config = fs::File::create(gateway.config_path()).unwrap();
    config.write_all(limit("a").as_bytes()).unwrap();
    gateway.until_logged("waits until this file is closed", 1).await;
    assert_eq!(limits().await, 2);

    config.write_all((limit("b") + &limit("c")).as_bytes()).unwrap();
    drop(config);
    gateway.until_logged("reloaded the limits", 1).await;
    assert_eq!(limits().await, 3);
}
