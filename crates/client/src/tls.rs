//! Whom a client trusts, and the certificate that it shows.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, io};

use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls::crypto::{CryptoProvider, aws_lc_rs};
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use tokio_rustls::rustls::{self, ClientConfig, RootCertStore};

#[derive(Debug, thiserror::Error)]
pub enum TlsError {
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("{} holds no certificate in PEM form", .0.display())]
    NoCertificate(PathBuf),
    #[error("{} holds no unencrypted private key in PEM form", .0.display())]
    NoKey(PathBuf),
    #[error("found no certificate authority to trust")]
    NoRoots,
    #[error("cannot use the client certificate with its key")]
    Unusable(#[from] rustls::Error),
}

/// Its parts are public so that an HTTP client can be set up the same way.
pub struct Tls {
    pub roots: Vec<CertificateDer<'static>>,
    pub identity: Option<Identity>,
    config: Arc<ClientConfig>,
}

/// A client certificate.
pub struct Identity {
    pub chain: Vec<CertificateDer<'static>>,
    pub key_pem: Vec<u8>,
    key: PrivateKeyDer<'static>,
}

impl Identity {
    /// The two files may be the same.
    pub fn load(cert_file: &Path, key_file: &Path) -> Result<Self, TlsError> {
        let (chain, key_pem) = (certificates(cert_file)?, read(key_file)?);
        let key = PrivateKeyDer::from_pem_slice(&key_pem);
        Ok(Self { chain, key: key.map_err(|_| TlsError::NoKey(key_file.into()))?, key_pem })
    }
}

impl Tls {
    /// Trusts the authorities in `ca_file` alone or, without it, the system's.
    pub fn load(ca_file: Option<&Path>, identity: Option<Identity>) -> Result<Self, TlsError> {
        let roots = match ca_file {
            Some(path) => certificates(path)?,
            None => rustls_native_certs::load_native_certs().certs,
        };
        let mut store = RootCertStore::empty();
        store.add_parsable_certificates(roots.iter().cloned());
        if store.is_empty() {
            return Err(TlsError::NoRoots);
        }
        let builder = ClientConfig::builder_with_provider(Arc::new(aws_lc_rs::default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(store);
        let config = match &identity {
            Some(Identity { chain, key, .. }) => {
                builder.with_client_auth_cert(chain.clone(), key.clone_key())?
            }
            None => builder.with_no_client_auth(),
        };
        Ok(Self { roots, identity, config: Arc::new(config) })
    }

    pub fn provider(&self) -> Arc<CryptoProvider> {
        self.config.crypto_provider().clone()
    }

    pub(crate) async fn connect(
        &self,
        host: &str,
        socket: TcpStream,
    ) -> io::Result<TlsStream<TcpStream>> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        TlsConnector::from(self.config.clone()).connect(name, socket).await
    }
}

fn certificates(path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(path)?).collect();
    found.ok().filter(|found| !found.is_empty()).ok_or_else(|| TlsError::NoCertificate(path.into()))
}

fn read(path: &Path) -> Result<Vec<u8>, TlsError> {
    let bytes = fs::read(path).map_err(|cause| TlsError::Read { path: path.into(), cause })?;
    // A byte-order mark would hide the first BEGIN line.
    Ok(bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&bytes).to_vec())
}
