//! The gateway with other people's programs. `scripts/interop` installs them and runs this.

mod browser;
mod chromium;
mod envoy_gateway;
mod limit_req;
mod nginx;
mod openssl;
mod page;
mod program;
mod proxies;
mod sdks;
#[allow(dead_code, reason = "it serves the other end-to-end tests too")]
#[path = "../support.rs"]
mod support;
mod twemproxy;
mod upgrade;
#[allow(dead_code, reason = "it serves the other end-to-end tests too")]
#[path = "../xds_server.rs"]
mod xds_server;
