//! Every node derives the same Ed25519 key from the secret, shows it as a raw public key
//! (RFC 7250), and accepts no other. The rest is ordinary mutual TLS.

use std::num::NonZeroU32;
use std::sync::Arc;

use aws_lc_rs::pbkdf2;
use tokio_rustls::rustls::client::danger::{
    HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier,
};
use tokio_rustls::rustls::client::{AlwaysResolvesClientRawPublicKeys, Resumption};
use tokio_rustls::rustls::crypto::aws_lc_rs::{cipher_suite, default_provider, sign};
use tokio_rustls::rustls::crypto::{
    CryptoProvider, WebPkiSupportedAlgorithms, verify_tls13_signature_with_raw_key,
};
use tokio_rustls::rustls::pki_types::{CertificateDer, ServerName, UnixTime};
use tokio_rustls::rustls::server::AlwaysResolvesServerRawPublicKeys;
use tokio_rustls::rustls::server::danger::{ClientCertVerified, ClientCertVerifier};
use tokio_rustls::rustls::sign::CertifiedKey;
use tokio_rustls::rustls::version::TLS13;
use tokio_rustls::rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, DistinguishedName, Error, ServerConfig,
    SignatureScheme,
};

use crate::PROTOCOLS;

/// Anyone who can connect sees the public key, and can test guesses at the secret against it.
const ROUNDS: NonZeroU32 = NonZeroU32::new(210_000).unwrap();
const SALT: &[u8] = b"warren cluster key";

/// What comes before the seed in an Ed25519 private key (RFC 8410, section 7).
const PKCS8_HEAD: &[u8] = b"\x30\x2e\x02\x01\x00\x30\x05\x06\x03\x2b\x65\x70\x04\x22\x04\x20";

pub(crate) fn configs(secret: &[u8]) -> Result<(Arc<ClientConfig>, Arc<ServerConfig>), Error> {
    let mut seed = [0; 32];
    pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA256, ROUNDS, SALT, secret, &mut seed);
    let private = sign::any_eddsa_type(&[PKCS8_HEAD, &seed].concat().into())?;
    let public = CertificateDer::from(private.public_key().expect("Ed25519 has one").to_vec());
    let key = Arc::new(CertifiedKey::new(vec![public.clone()], private));

    let cipher_suites = vec![cipher_suite::TLS13_AES_128_GCM_SHA256];
    let provider = Arc::new(CryptoProvider { cipher_suites, ..default_provider() });
    let same_key = Arc::new(SameKey(public, provider.signature_verification_algorithms));
    let mut client = ClientConfig::builder_with_provider(provider.clone())
        .with_protocol_versions(&[&TLS13])?
        .dangerous()
        .with_custom_certificate_verifier(same_key.clone())
        .with_client_cert_resolver(Arc::new(AlwaysResolvesClientRawPublicKeys::new(key.clone())));
    let mut server = ServerConfig::builder_with_provider(provider)
        .with_protocol_versions(&[&TLS13])?
        .with_client_cert_verifier(same_key)
        .with_cert_resolver(Arc::new(AlwaysResolvesServerRawPublicKeys::new(key)));
    client.alpn_protocols = PROTOCOLS.map(Vec::from).into();
    server.alpn_protocols = client.alpn_protocols.clone();
    (client.resumption, server.send_tls13_tickets) = (Resumption::disabled(), 0);
    Ok((client.into(), server.into()))
}

#[derive(Debug)]
struct SameKey(CertificateDer<'static>, WebPkiSupportedAlgorithms);

impl SameKey {
    fn check(&self, shown: &CertificateDer) -> Result<(), Error> {
        (*shown == self.0)
            .then_some(())
            .ok_or(CertificateError::ApplicationVerificationFailure.into())
    }
}

/// The methods that rustls's two verifier traits have in common.
macro_rules! verify_signatures {
    () => {
        fn verify_tls12_signature(
            &self,
            _: &[u8],
            _: &CertificateDer,
            _: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            Err(Error::General("only TLS 1.3 is offered".into()))
        }

        fn verify_tls13_signature(
            &self,
            message: &[u8],
            key: &CertificateDer,
            signature: &DigitallySignedStruct,
        ) -> Result<HandshakeSignatureValid, Error> {
            verify_tls13_signature_with_raw_key(message, &key[..].into(), signature, &self.1)
        }

        fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
            vec![SignatureScheme::ED25519]
        }

        fn requires_raw_public_keys(&self) -> bool {
            true
        }
    };
}

impl ServerCertVerifier for SameKey {
    fn verify_server_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: &ServerName,
        _: &[u8],
        _: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        self.check(shown).map(|()| ServerCertVerified::assertion())
    }

    verify_signatures!();
}

impl ClientCertVerifier for SameKey {
    fn root_hint_subjects(&self) -> &[DistinguishedName] {
        &[]
    }

    fn verify_client_cert(
        &self,
        shown: &CertificateDer,
        _: &[CertificateDer],
        _: UnixTime,
    ) -> Result<ClientCertVerified, Error> {
        self.check(shown).map(|()| ClientCertVerified::assertion())
    }

    verify_signatures!();
}
