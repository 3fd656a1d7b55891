//! Judging a server's certificate as OpenSSL's tools do, where the web's rules are stricter.
//!
//! What `openssl req -x509` makes is marked as a CA's, often names no host, and may be of
//! version 1. rustls refuses all three. But a certificate that is itself among the trusted
//! ones needs no chain and no name: the server only has to hold its key.
//!
//! The gateway judges its upstream's certificate with it too.

use std::sync::Arc;

use rustls::{
    CertificateError, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
    client::{
        danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier},
        verify_server_cert_signed_by_trust_anchor, verify_server_name,
    },
    crypto::{WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key},
    pki_types::{CertificateDer, ServerName, SubjectPublicKeyInfoDer, UnixTime},
    server::ParsedCertificate,
};
use x509_cert::{
    certificate::{CertificateInner, Raw},
    der::{Decode, Encode},
};

/// What a server's certificate is held against.
#[derive(Debug)]
pub struct Trusted {
    /// The CAs.
    pub roots: RootCertStore,
    /// Those that the user gave.
    pub given: Vec<CertificateDer<'static>>,
    /// Whether a certificate from one of the CAs may name any host.
    pub accepts_any_name: bool,
}

/// For rustls's `with_custom_certificate_verifier`.
#[derive(Debug)]
pub struct Verifier {
    trusted: Option<Trusted>,
    algorithms: WebPkiSupportedAlgorithms,
}

impl Verifier {
    /// With nothing `trusted`, it accepts every certificate.
    pub fn new(trusted: Option<Trusted>, algorithms: WebPkiSupportedAlgorithms) -> Arc<Self> {
        Arc::new(Self { trusted, algorithms })
    }
}

fn parse(certificate: &[u8]) -> Result<CertificateInner<Raw>, Error> {
    CertificateInner::from_der(certificate).map_err(|_| CertificateError::BadEncoding.into())
}

pub(super) fn public_key(certificate: &[u8]) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    if let Ok(parsed) = ParsedCertificate::try_from(&certificate.into()) {
        return Ok(parsed.subject_public_key_info());
    }
    let key = parse(certificate)?.tbs_certificate().subject_public_key_info().to_der();
    key.map(Into::into).map_err(|_| CertificateError::BadEncoding.into())
}

fn verify_dates(certificate: &[u8], time: UnixTime) -> Result<(), Error> {
    let validity = *parse(certificate)?.tbs_certificate().validity();
    let [not_before, not_after] = [validity.not_before, validity.not_after]
        .map(|date| UnixTime::since_unix_epoch(date.to_unix_duration()));
    if time < not_before {
        Err(CertificateError::NotValidYetContext { time, not_before }.into())
    } else if time > not_after {
        Err(CertificateError::ExpiredContext { time, not_after }.into())
    } else {
        Ok(())
    }
}

/// What the user can do about a certificate that was refused so.
pub fn cure(error: &Error) -> Option<&'static str> {
    let Error::InvalidCertificate(error) = error else { return None };
    let details = format!("{error:?}");
    Some(match error {
        CertificateError::Other(_) if details.contains("CaUsedAsEndEntity") => {
            "it is self-signed or marked as a CA's: put that very certificate in ca_file"
        }
        CertificateError::Other(_) if details.contains("UnsupportedCertVersion") => {
            "it is of version 1: put that very certificate in ca_file, or issue one with a \
             subjectAltName"
        }
        CertificateError::NotValidForName | CertificateError::NotValidForNameContext { .. } => {
            "its subjectAltName must have that name, and a common name does not count: issue such \
             a one, or put that very certificate in ca_file"
        }
        CertificateError::UnknownIssuer | CertificateError::BadSignature => {
            "put its CA's certificate, or that very one, in ca_file"
        }
        _ => return None,
    })
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp_response: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match &self.trusted {
            None => {}
            Some(trusted) if trusted.given.contains(certificate) => verify_dates(certificate, now)?,
            Some(Trusted { roots, accepts_any_name, .. }) => {
                let (parsed, all) =
                    (ParsedCertificate::try_from(certificate)?, self.algorithms.all);
                verify_server_cert_signed_by_trust_anchor(&parsed, roots, intermediates, now, all)?;
                if !accepts_any_name {
                    verify_server_name(&parsed, name)?;
                }
            }
        }
        Ok(ServerCertVerified::assertion())
    }

    /// rustls's own would parse the certificate by the web's rules again.
    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        let key = webpki::RawPublicKeyEntity::try_from(&key);
        let key = key.map_err(|_| CertificateError::BadEncoding)?;
        let of_scheme = self.algorithms.mapping.iter().filter(|(known, _)| *known == signed.scheme);
        let mut algorithms = of_scheme.flat_map(|(_, algorithms)| *algorithms);
        match algorithms.any(|one| key.verify_signature(*one, message, signed.signature()).is_ok())
        {
            true => Ok(HandshakeSignatureValid::assertion()),
            false => Err(CertificateError::BadSignature.into()),
        }
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        let key = public_key(certificate)?;
        verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
