//! The certificate that listeners show, and the authority that clients' certificates come from.
//! Both follow their files, so that a renewal needs no restart.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::Mutex;
use tokio::task::spawn_blocking;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::server::WebPkiClientVerifier;
use tokio_rustls::rustls::{RootCertStore, ServerConfig};
use tracing::{info, warn};
use x509_cert::Certificate;
use x509_cert::der::Decode;

const LOOK_EVERY: Duration = Duration::from_secs(1);

/// All are PEM.
#[derive(Debug, Clone)]
pub struct TlsFiles {
    /// The broker's own first, then those that lead to its authority.
    pub certificates: PathBuf,
    pub key: PathBuf,
    pub client_authority: Option<PathBuf>,
    pub requires_client_certificate: bool,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{}: {problem}", path.display())]
pub struct TlsError {
    path: PathBuf,
    problem: String,
}

fn blame<E: ToString>(path: &Path) -> impl Fn(E) -> TlsError {
    move |problem| TlsError { path: path.into(), problem: problem.to_string() }
}

#[derive(Clone, PartialEq, Eq)]
struct Contents {
    certificates: Vec<u8>,
    key: Vec<u8>,
    authority: Option<Vec<u8>>,
}

#[derive(Clone)]
struct Loaded {
    acceptor: TlsAcceptor,
    expires_at: SystemTime,
}

struct State {
    loaded: Loaded,
    /// What was last found, whether or not it could be used.
    seen: Result<Contents, TlsError>,
    seen_at: Instant,
}

#[derive(Clone)]
pub struct Tls(Arc<(TlsFiles, Mutex<State>)>);

impl Tls {
    pub fn load(files: TlsFiles) -> Result<Self, TlsError> {
        let contents = files.read()?;
        let state =
            State { loaded: files.load(&contents)?, seen: Ok(contents), seen_at: Instant::now() };
        Ok(Self(Arc::new((files, state.into()))))
    }

    pub async fn expires_at(&self) -> SystemTime {
        self.current().await.expires_at
    }

    pub(crate) async fn acceptor(&self) -> TlsAcceptor {
        self.current().await.acceptor
    }

    /// Blocks. Files that cannot be used, as in the middle of a renewal, change nothing.
    pub fn reload(&self) {
        let (files, state) = &*self.0;
        let found = files.read();
        if std::mem::replace(&mut state.lock().seen, found.clone()) == found {
            return;
        }
        match found.and_then(|contents| files.load(&contents)) {
            Ok(loaded) => {
                state.lock().loaded = loaded;
                info!("the TLS files have changed, and new connections use them");
            }
            Err(error) => warn!("keeping the TLS certificate that is in use: {error}"),
        }
    }

    async fn current(&self) -> Loaded {
        let state = &self.0.1;
        if state.lock().seen_at.elapsed() >= LOOK_EVERY {
            state.lock().seen_at = Instant::now();
            let this = self.clone();
            spawn_blocking(move || this.reload()).await.ok();
        }
        state.lock().loaded.clone()
    }
}

impl TlsFiles {
    fn read(&self) -> Result<Contents, TlsError> {
        // An editor's byte-order mark would hide the first line.
        let read = |path: &PathBuf| {
            fs::read_to_string(path)
                .map(|it| it.trim_start_matches('\u{feff}').into())
                .map_err(blame(path))
        };
        Ok(Contents {
            certificates: read(&self.certificates)?,
            key: read(&self.key)?,
            authority: self.client_authority.as_ref().map(read).transpose()?,
        })
    }

    fn load(&self, contents: &Contents) -> Result<Loaded, TlsError> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let chain = certificates_in(&contents.certificates, &self.certificates)?;
        let own = Certificate::from_der(&chain[0]).map_err(blame(&self.certificates))?;
        // The cause is left out, as it may quote the key.
        let key = PrivateKeyDer::from_pem_slice(&contents.key)
            .map_err(|_| blame(&self.key)("it holds no unencrypted PEM private key"))?;
        let verifier = match self.client_authority.as_ref().zip(contents.authority.as_ref()) {
            None => WebPkiClientVerifier::no_client_auth(),
            Some((path, pem)) => {
                let mut roots = RootCertStore::empty();
                certificates_in(pem, path)?
                    .into_iter()
                    .try_for_each(|root| roots.add(root))
                    .map_err(blame(path))?;
                let builder =
                    WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
                let builder = if self.requires_client_certificate {
                    builder
                } else {
                    builder.allow_unauthenticated()
                };
                builder.build().map_err(blame(path))?
            }
        };
        let versions =
            ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let config = versions
            .and_then(|it| it.with_client_cert_verifier(verifier).with_single_cert(chain, key));
        let config = config.map_err(|error| {
            blame(&self.key)(format!(
                "it does not go with {}: {error}",
                self.certificates.display()
            ))
        })?;
        Ok(Loaded {
            acceptor: Arc::new(config).into(),
            expires_at: own.tbs_certificate().validity().not_after.to_system_time(),
        })
    }
}

fn certificates_in(pem: &[u8], path: &Path) -> Result<Vec<CertificateDer<'static>>, TlsError> {
    let found: Vec<_> =
        CertificateDer::pem_slice_iter(pem).collect::<Result<_, _>>().map_err(blame(path))?;
    if found.is_empty() { Err(blame(path)("it holds no PEM certificate")) } else { Ok(found) }
}

/// The names that a certificate's user may have: its whole subject, then its common name.
pub(crate) fn names_in(certificate: &CertificateDer) -> Vec<String> {
    let Ok(certificate) = Certificate::from_der(certificate) else { return Vec::new() };
    let subject = certificate.tbs_certificate().subject();
    let common_name = subject.common_name().ok().flatten().map(|name| name.value().into_owned());
    [subject.to_string()].into_iter().chain(common_name).collect()
}
