//! Identities and credentials, as a program makes them.

use std::net::IpAddr;

use sha2::{Digest, Sha256};
use tower_weir::{Credentials, Identity, key};

#[test]
fn identities_are_equal_for_one_client_only() {
    let address = |text: &str| text.parse::<IpAddr>().unwrap();
    let ip = |text| Identity::ip(address(text));
    let ip_48 = |text| Identity::ip_with_prefix(address(text), 48);
    let [alice, bob] = ["alice", "bob"].map(Identity::new);

    assert_eq!(alice, Identity::new(b"alice"));
    assert_eq!(alice, Identity::from_sha256(Sha256::digest("alice").into()));
    assert_eq!(ip("192.0.2.1"), ip("::ffff:192.0.2.1"));
    assert_eq!(ip("2001:db8::1"), ip("2001:db8::2"));
    assert_eq!(ip_48("2001:db8::1"), ip_48("2001:db8:0:1::1"));
    assert_eq!(key::path_identity("//Login"), key::path_identity("/login"));

    assert_ne!(alice, bob);
    assert_ne!(alice.and(bob), bob.and(alice));
    assert_ne!(ip("2001:db8::1"), ip("2001:db8:0:1::1"));
    assert_ne!(ip("192.0.2.1"), Identity::new("192.0.2.1"));
    assert_ne!(Identity::global(), Identity::new(""));
    assert_ne!(key::path_identity("/logout"), key::path_identity("/login"));
}

#[test]
fn credentials_are_compared_and_never_printed() {
    let credentials = Credentials::new("app", "hunter2");
    assert_eq!(credentials, Credentials::new(b"app".to_vec(), String::from("hunter2")));
    assert_ne!(credentials, Credentials::password("hunter2"));
    assert!(!format!("{credentials:?}").contains("hunter2"));
}
