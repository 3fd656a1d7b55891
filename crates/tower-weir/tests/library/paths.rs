//! Which requests a limit covers.

use axum::{Router, body::Body, routing};
use http::Method;
use tower::ServiceExt;
use tower_weir::{Limit, Policy, Quota, key};

use crate::support::*;

fn blocked() -> Limit {
    Limit::new("blocked", Quota::per_second(0))
}

async fn answers<const N: usize>(app: Router, paths: [&str; N]) -> Vec<u16> {
    let mut statuses = Vec::new();
    for path in paths {
        let response = app.clone().oneshot(get(path).body(Body::empty()).unwrap()).await.unwrap();
        statuses.push(response.status().as_u16());
    }
    statuses
}

#[tokio::test]
async fn every_spelling_of_a_path_draws_from_one_bucket() {
    for key in [key::ip(), key::path()] {
        let layer = in_memory(policy([once("login").paths(["/login"]).key(key)]));
        assert_eq!(status(&layer, get("/login")).await, 200);
        for path in [
            "/login/",
            "//login",
            "/LOGIN",
            "/%6cogin",
            "/login?x=1",
            "/a/../login",
            "/a%2f%2e%2e/./login",
            "/login;jsessionid=1",
            "/a/..;/login",
            "/a/..%5clogin",
            "/a/..\\login;x",
        ] {
            assert_eq!(status(&layer, get(path)).await, 429, "{path}");
        }
    }
}

#[tokio::test]
async fn paths_that_servers_take_for_different_ones_mint_no_buckets() {
    let layer = in_memory(policy([once("each").key(key::path())]));
    let sly = ["/a%5cz/../login", "/b%5cz/../login", "/login;%2f..%2fc", "/d%2fz/../login"];
    assert_eq!(statuses(&layer, sly.map(get)).await, [200, 429, 429, 429]);
    let honest = ["/files/a%2Fb", "/files/a%2Fc", "/files/a;v=1", "/files/a/b"];
    assert_eq!(statuses(&layer, honest.map(get)).await, [200, 200, 200, 429]);
}

#[tokio::test]
async fn a_path_is_a_prefix_on_segment_boundaries() {
    let layer = in_memory(policy([blocked().paths(["/login", "/Users/*/keys/"])]));
    for path in ["/login/otp", "/login/../health", "/users/7/keys", "/Users/a%2Fb/keys"] {
        assert_eq!(status(&layer, get(path)).await, 429, "{path}");
    }
    for path in ["/loginhelp", "/", "/%256cogin", "/users/keys", "/users/7/8/keys", "/%zz", "/%ff%"]
    {
        let response = send(&layer, get(path)).await;
        assert_eq!(
            (response.status().as_u16(), response.body().as_str()),
            (200, path),
            "forwarded as it came"
        );
    }
    assert_eq!(status(&in_memory(policy([blocked().paths(["/"])])), get("/any/thing")).await, 429);
}

#[tokio::test]
async fn a_limit_covers_what_any_kind_of_server_would_take_for_its_path() {
    let layer = in_memory(policy([blocked().paths(["/login", "/api/keys"])]));
    for path in [
        "/api;v=1/keys",
        "/login%3bx",
        "/a%2fb/../login",
        "/a;x%2fb/../login",
        "/a%5cb/../login",
        "/x/a%5cb%2f..%2f..%2flogin",
        "/;/login",
    ] {
        assert_eq!(status(&layer, get(path)).await, 429, "{path}");
    }
    for path in ["/loginhelp;x", "/a;/login", "/a;login", "/a%5clogin", "/api;keys"] {
        assert_eq!(status(&layer, get(path)).await, 200, "{path}");
    }
}

#[tokio::test]
async fn a_routers_parameter_stands_for_one_segment() {
    for pattern in ["/users/:id/posts", "/users/{id}/posts"] {
        let layer = in_memory(policy([blocked().paths([pattern])]));
        let paths = ["/users/7/posts", "/Users/x/posts/1", "/users/posts", "/users/7/8/posts"];
        assert_eq!(statuses(&layer, paths.map(get)).await, [429, 429, 200, 200], "{pattern}");
    }
    let layer = in_memory(policy([blocked().paths(["/files/{*rest}", "/v1/jobs:cancel"])]));
    let paths = ["/files/a/b", "/v1/jobs:cancel", "/files", "/v1/jobs:run"];
    assert_eq!(statuses(&layer, paths.map(get)).await, [429, 429, 200, 200]);
}

#[tokio::test]
async fn a_path_that_looks_like_a_regular_expression_is_refused_unless_it_is_encoded() {
    policy([blocked().paths(["/users/:id", "/a.b/c-d_e~f", "/c++", "/$metadata"])]);
    for odd in [r"/users/\d+", "/users/[0-9]+", "/(a|b)", "/login$", "/a/.+", "/<id>", "/{a}.json"]
    {
        let error = Policy::builder().limit(blocked().paths([odd])).build().unwrap_err();
        assert!(error.to_string().contains("percent-encode it"), "{odd}: {error}");
    }
    let limit = blocked().paths(["/items%28a%29"]).except_paths(["/items%28a%29/free"]);
    let paths = ["/items(a)", "/items%28a%29/b", "/items(a)/free", "/itemsa"];
    assert_eq!(statuses(&in_memory(policy([limit])), paths.map(get)).await, [429, 429, 200, 200]);
}

#[tokio::test]
async fn an_exemption_needs_both_readings_of_the_path() {
    let layer =
        in_memory(Policy::builder().limit(blocked()).exempt_paths(["/health"]).build().unwrap());
    assert_eq!(statuses(&layer, ["/health", "/health/live?x"].map(get)).await, [200; 2]);
    let sly =
        ["/health/../login", "/health/%2e%2e/login", "/login/../health", "/HEALTH", "/healthy"];
    assert_eq!(statuses(&layer, sly.map(get)).await, [429; 5]);
    let climbing = ["/health/..;/login", "/health/..%5clogin"];
    assert_eq!(statuses(&layer, climbing.map(get)).await, [429; 2]);
}

#[tokio::test]
async fn clients_and_conditions_can_be_exempt() {
    let policy = Policy::builder()
        .limit(blocked())
        .trusted_proxies(["10.0.0.1"])
        .exempt_ips(["192.0.2.0/24"])
        .exempt_when(|request| request.method == Method::OPTIONS);
    let claim = |peer| from(peer).header("x-forwarded-for", "192.0.2.9");
    let requests =
        [claim(PEER), claim("9.9.9.9:1"), from("[::ffff:192.0.2.1]:1"), get("/").method("OPTIONS")];
    assert_eq!(statuses(&in_memory(policy.build().unwrap()), requests).await, [200, 429, 200, 200]);
}

#[tokio::test]
async fn get_includes_head_and_conditions_narrow() {
    let layer = in_memory(policy([blocked()
        .methods([Method::GET])
        .when(|request| request.uri.query().is_none())]));
    let requests = [get("/"), get("/").method("HEAD"), get("/").method("POST"), get("/?internal")];
    assert_eq!(statuses(&layer, requests).await, [429, 429, 200, 200]);
}

#[tokio::test]
async fn inside_a_nested_router_the_original_path_counts() {
    let inner = Router::new().route("/login", routing::get(())).route("/help", routing::get(()));
    let app =
        Router::new().nest("/v1", inner.layer(in_memory(policy([blocked().paths(["/v1/login"])]))));
    assert_eq!(answers(app, ["/v1/login", "/v1/help"]).await, [429, 200]);
}

#[tokio::test]
async fn routes_select_and_key() {
    let routes = || {
        let paths = ["/users/{id}", "/posts/{id}"];
        paths.into_iter().fold(Router::new(), |router, path| router.route(path, routing::get(())))
    };
    let paths = ["/users/1", "/users/2", "/posts/1", "/posts/2"];
    let selected = routes().layer(in_memory(policy([once("api").routes(["/users/{id}"])])));
    assert_eq!(answers(selected, paths).await, [200, 429, 200, 200]);
    let keyed = routes().layer(in_memory(policy([once("api").key(key::route())])));
    assert_eq!(answers(keyed, paths).await, [200, 429, 200, 429]);
}

#[test]
fn paths_inside_when_are_refused_since_they_would_be_taken_for_a_header() {
    let limit = once("a").when_header("paths", ["/a"]);
    let error = tower_weir::Policy::builder().limit(limit).build().unwrap_err().to_string();
    assert!(error.contains("write paths beside it"), "{error}");
}
