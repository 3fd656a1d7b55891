//! A private CA, and one certificate from it that serves both ends.

use std::{
    fs,
    path::{Path, PathBuf},
};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use tempfile::TempDir;

use crate::Port;

/// PEM files in a temporary directory: `ca.pem`, `cert.pem` and `key.pem`.
#[derive(Debug)]
pub struct Certificates(TempDir);

impl Certificates {
    /// Issues a certificate for these host names and addresses.
    pub fn issue(names: &[&str]) -> Self {
        Self::issue_with(names, |_| {})
    }

    /// One that says it is a CA's, as those from `openssl req -x509` do.
    pub fn marked_as_ca(names: &[&str]) -> Self {
        Self::issue_with(names, |params| params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained))
    }

    /// One that ran out in 2020.
    pub fn expired(names: &[&str]) -> Self {
        Self::issue_with(names, |params| params.not_after = rcgen::date_time_ymd(2020, 1, 1))
    }

    fn issue_with(names: &[&str], change: impl FnOnce(&mut CertificateParams)) -> Self {
        let issue = || -> Result<Self, Box<dyn std::error::Error>> {
            let mut ca = CertificateParams::default();
            ca.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
            ca.distinguished_name.push(DnType::CommonName, "test CA");
            let (ca, key) =
                (CertifiedIssuer::self_signed(ca, KeyPair::generate()?)?, KeyPair::generate()?);
            let names: Vec<String> = names.iter().map(|name| (*name).to_owned()).collect();
            let mut params = CertificateParams::new(names)?;
            change(&mut params);
            let certificate = params.signed_by(&key, &ca)?;
            let files = Self(TempDir::new()?);
            fs::write(files.path("ca"), ca.pem())?;
            fs::write(files.path("cert"), certificate.pem())?;
            fs::write(files.path("key"), key.serialize_pem())?;
            Ok(files)
        };
        issue().expect("test certificates")
    }

    /// Where the three files are.
    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    /// The file `ca`, `cert` or `key`.
    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name).with_extension("pem")
    }

    /// The text of `ca`, `cert` or `key`.
    pub fn pem(&self, name: &str) -> Vec<u8> {
        fs::read(self.path(name)).expect("the file is ours")
    }

    /// Server configuration for TLS on `port`, with client certificates required.
    pub fn redis_config(&self, port: &Port) -> String {
        let [ca, cert, key] = ["ca", "cert", "key"].map(|name| self.path(name));
        format!(
            "tls-port {port}\ntls-ca-cert-file {ca:?}\ntls-cert-file {cert:?}\ntls-key-file {key:?}\n"
        )
    }
}
