//! What the binary does for the image. `tests/containers` runs the image itself.

use tempfile::TempDir;
use weir_testkit::eventually;

use crate::support::*;

#[test]
fn a_manifest_for_envoyproxy_ratelimit_never_starts_the_demo() {
    for word in ["no-command", "/bin/ratelimit"] {
        let (code, printed) = run(binary().arg(word).env("RUNTIME_ROOT", "/nonexistent"));
        assert!(code == 2 && printed.contains("no rules at /nonexistent"), "{word}: {printed}");
    }
}

#[tokio::test]
async fn health_passes_only_while_a_gateway_answers() {
    let directory = TempDir::new().unwrap();
    let socket = directory.path().join("health").display().to_string();
    let variables =
        [("WEIR_HEALTH_SOCKET", &*socket), ("FORCE_START_WITHOUT_INITIAL_CONFIG", "true")];
    let health = || run(binary().arg("health").envs(variables));
    // The second finds the socket of the first, which was killed.
    for _ in 0..2 {
        assert!(matches!(health(), (1, printed) if printed.contains("not serving")));
        let service = Gateway::ratelimit(&variables).listening();
        eventually("it is healthy", async || health().0 == 0).await;
        service.process.freeze();
        assert!(matches!(health(), (1, printed) if printed.contains("does not answer")));
        service.process.thaw();
    }
}

#[test]
fn rules_that_a_flag_names_must_be_there() {
    let mut service = binary();
    service.args([
        "envoy",
        "--rules",
        "/nonexistent",
        "--listen=127.0.0.1:0",
        "--http=127.0.0.1:0",
    ]);
    let (code, printed) = run(service.env("FORCE_START_WITHOUT_INITIAL_CONFIG", "true"));
    assert!(code == 2 && printed.contains("/nonexistent"), "{printed}");
}
