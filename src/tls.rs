//! The flags for `amqps://` and `https://`.

use std::ffi::OsString;
use std::path::Path;

use anyhow::{Result, bail};
use warren_client::{Identity, Tls};

use crate::exit::Status;

#[derive(clap::Args)]
pub struct TlsArgs {
    /// With TLS, trust the authorities in this PEM file instead of the system's
    #[arg(long, env = "WARREN_CA_FILE", value_name = "FILE", global = true)]
    #[arg(help_heading = "Connection")]
    ca_file: Option<OsString>,
    /// With TLS, show the client certificate in this PEM file
    #[arg(long, env = "WARREN_CERT_FILE", value_name = "FILE", global = true)]
    #[arg(help_heading = "Connection")]
    cert_file: Option<OsString>,
    /// That certificate's private key, unless it is in the same file
    #[arg(long, env = "WARREN_KEY_FILE", value_name = "FILE", global = true)]
    #[arg(help_heading = "Connection")]
    key_file: Option<OsString>,
}

impl TlsArgs {
    pub fn load(&self) -> Result<Tls> {
        let identity = match (given(&self.cert_file), given(&self.key_file)) {
            (Some(cert), key) => Some(Identity::load(cert, key.unwrap_or(cert))?),
            (None, Some(_)) => bail!(Status::Usage.because("--key-file needs --cert-file")),
            (None, None) => None,
        };
        Ok(Tls::load(given(&self.ca_file), identity)?)
    }
}

/// A template leaves a variable empty when it has no value for it.
fn given(file: &Option<OsString>) -> Option<&Path> {
    file.as_ref().filter(|file| !file.is_empty()).map(Path::new)
}
