//! The settings for `tls://` listeners.

use std::path::PathBuf;

use anyhow::{Result, bail, ensure};
use clap::{ArgAction, Args};
use tokio::signal::unix::Signal;
use warren_engine::{Tls, TlsFiles};

#[derive(Args)]
#[group(skip)]
pub struct TlsSettings {
    /// The PEM certificate of the tls:// listeners, with its chain. A changed file is picked up
    #[arg(long, env = "WARREN_TLS_CERT", value_name = "FILE")]
    tls_cert: Option<PathBuf>,

    /// Its PEM private key
    #[arg(long, env = "WARREN_TLS_KEY", value_name = "FILE")]
    tls_key: Option<PathBuf>,

    /// The authorities whose client certificates are taken, and can log a user in
    #[arg(long, env = "WARREN_TLS_CLIENT_CA", value_name = "FILE")]
    tls_client_ca: Option<PathBuf>,

    /// Turn away every TLS client that has no such certificate
    #[arg(long, env = "WARREN_TLS_REQUIRE_CLIENT_CERT", value_name = "BOOL", action = ArgAction::Set)]
    #[arg(num_args = 0..=1, default_value = "false", default_missing_value = "true")]
    tls_require_client_cert: bool,
}

impl TlsSettings {
    pub fn load(&self) -> Result<Option<Tls>> {
        let (client_authority, requires_client_certificate) =
            (self.tls_client_ca.clone(), self.tls_require_client_cert);
        ensure!(
            client_authority.is_some() || !requires_client_certificate,
            "tls_require_client_cert needs tls_client_ca"
        );
        match (self.tls_cert.clone(), self.tls_key.clone()) {
            (Some(certificates), Some(key)) => Ok(Some(Tls::load(TlsFiles {
                certificates,
                key,
                client_authority,
                requires_client_certificate,
            })?)),
            (None, None) if client_authority.is_none() => Ok(None),
            _ => bail!("TLS needs both tls_cert and tls_key"),
        }
    }
}

/// Changed files are noticed anyway, but renewal hooks send this signal, and it must not kill.
pub async fn reload_on_hangup(tls: Option<Tls>, mut hangup: Signal) {
    while hangup.recv().await.is_some() {
        tls.clone().map(|tls| tokio::task::spawn_blocking(move || tls.reload()));
    }
}
