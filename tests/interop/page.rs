//! The live page, in Chromium and under traffic. It leaves screenshots in `target/tmp`.

use std::{fs, path::Path, time::Duration};

use tokio::task::JoinSet;
use weir_testkit::{Cluster, eventually};

use crate::{chromium::Chromium, support::*};

const LIMITS: &str = "
[[limit]]
name = 'api'
rate = '20/s'
key = 'header:key'
paths = '/api'
[[limit]]
name = 'login'
rate = '2/s'
paths = '/login'
[[limit]]
name = 'trial'
rate = '60/s'
key = 'global'
mode = 'shadow'
";

/// Whether each series of the first chart has left its base line.
const DRAWN: &str = "[...document.querySelectorAll('#limits svg')[0].children]
    .map(line => [...line.points].some(point => point.y < 99))";

/// The lowest contrast of any text with a card, by WCAG's formula.
const CONTRAST: &str = "{
    const linear = part => part <= 10 ? part / 3294 : (part / 269 + 0.0521) ** 2.4;
    const light = color => color.match(/\\d+/g).slice(0, 3)
        .reduce((sum, part, index) => sum + linear(part) * [0.2126, 0.7152, 0.0722][index], 0.05);
    const card = light(getComputedStyle(document.querySelector('.card')).backgroundColor);
    const texts = [...document.body.querySelectorAll('*')].map(node => light(getComputedStyle(node).color));
    [Math.min(...texts.map(text => Math.max(text / card, card / text))), card]
}";

fn traffic(gateway: &Gateway) -> JoinSet<()> {
    let mut clients = JoinSet::new();
    for (path, key, pause) in [
        ("/api", "sk_live_flooder_6666", 10),
        ("/api", "sk_live_customer_4242", 30),
        ("/api", "sk_live_markup_<hr>", 35),
        ("/login", "", 200),
    ] {
        let request = gateway.get(path).header("key", key).header("x-forwarded-for", "203.0.113.7");
        clients.spawn(async move {
            loop {
                status(request.try_clone().unwrap()).await;
                tokio::time::sleep(Duration::from_millis(pause)).await;
            }
        });
    }
    clients
}

async fn is_readable_everywhere(page: &mut Chromium) {
    for (width, scheme) in [(1100, "light"), (1100, "dark"), (360, "light"), (360, "dark")] {
        page.emulate(width, scheme).await;
        assert_eq!(page.evaluate("document.documentElement.scrollWidth").await, width);
        let [contrast, card]: [f64; 2] =
            serde_json::from_value(page.evaluate(CONTRAST).await).unwrap();
        assert!(
            contrast >= 4.5 && (card > 0.5) == (scheme == "light"),
            "{scheme}: {contrast}, {card}"
        );
        let file = format!("page-{width}-{scheme}.png");
        page.save_screenshot(&Path::new(env!("CARGO_TARGET_TMPDIR")).join(file)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn the_page_shows_traffic_rules_reloads_and_an_outage() {
    let cluster = Cluster::start();
    let top = "show_clients = true\ntrusted_proxies = '127.0.0.1'";
    let config = format!("{top}\n[redis]\nurls = '{}'\ntimeout = '500ms'\n{LIMITS}", cluster.url());
    let gateway = Gateway::start(&config);
    let mut clients = traffic(&gateway);
    let mut page = Chromium::open(&gateway.admin_url("/")).await;
    eventually("the chart is drawn", async || {
        page.evaluate(&format!("{DRAWN}.slice(0, 2).every(Boolean)")).await == true
    })
    .await;
    page.until_shown("top", "...<hr>").await;
    page.until_shown("top", "203.0.113.7").await;
    page.until_shown("top-scope", "the fleet").await;

    fs::write(gateway.config_path(), config.replace("2/s", "<hr>")).unwrap();
    page.until_shown("reload", "<hr>").await;
    assert_eq!(page.evaluate("document.querySelectorAll('hr').length").await, 0);
    fs::write(gateway.config_path(), &config).unwrap();
    page.until_shown("reload", "Reloaded at").await;

    assert_eq!(gateway.command("override api sk_live_customer_4242 --rate 100/s --for 24h").0, 0);
    page.until_shown("rules", "100/s").await;
    assert_eq!(gateway.command("block login 198.51.100.9 --for 1h").0, 0);
    page.until_shown("rules", "blocked").await;
    is_readable_everywhere(&mut page).await;

    cluster.nodes.iter().for_each(|node| node.process().freeze());
    page.until_shown("shards", "open").await;
    page.until_shown("top-scope", "this instance").await;
    page.until_shown("top", "...6666").await;
    page.until_shown("rules", "blocked").await;
    eventually("the fallback is drawn", async || page.evaluate(DRAWN).await[2] == true).await;

    for event in &page.events {
        let (method, url) = (&event["method"], event["params"]["request"]["url"].as_str());
        assert!(method != "Runtime.exceptionThrown" && method != "Log.entryAdded", "{event}");
        assert!(
            url.is_none_or(|url| url.starts_with(&gateway.admin_url("/")) || url == "data:,"),
            "{event}"
        );
    }
    clients.shutdown().await;
    drop(gateway);
    page.until_shown("state", "does not answer").await;
}
