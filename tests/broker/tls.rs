//! TLS on each listener, client certificates, and renewal.

use std::fs;
use std::sync::Arc;

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use rustix::process::Signal;
use serde_json::json;
use tempfile::TempDir;
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::rustls::crypto::aws_lc_rs;
use tokio_rustls::rustls::{ClientConfig, RootCertStore};

use crate::support::{Api, Broker, Finished, eventually, finish, warren};

struct Authority(CertifiedIssuer<'static, KeyPair>);

impl Authority {
    /// Its certificate is saved as `NAME.pem`.
    fn new(folder: &std::path::Path, name: &str) -> Self {
        let mut params = CertificateParams::default();
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.distinguished_name.push(DnType::CommonName, name);
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        fs::write(folder.join(format!("{name}.pem")), issuer.pem()).unwrap();
        Self(issuer)
    }

    /// Saves `NAME.pem` and `NAME.key`, as a Windows editor would.
    fn issue(&self, folder: &std::path::Path, name: &str) {
        let (mut params, key) =
            (CertificateParams::new(["127.0.0.1".into()]).unwrap(), KeyPair::generate().unwrap());
        params.distinguished_name.push(DnType::CommonName, name);
        for (ending, pem) in
            [("pem", params.signed_by(&key, &self.0).unwrap().pem()), ("key", key.serialize_pem())]
        {
            let mark = if name == "broker" { "\u{feff}" } else { "" };
            fs::write(
                folder.join(format!("{name}.{ending}")),
                format!("{mark}{}", pem.replace('\n', "\r\n")),
            )
            .unwrap();
        }
    }

    /// The status of a GET by a client that trusts only this authority.
    async fn get(&self, broker: &Broker, scheme: &str, path: &str) -> Option<u16> {
        let mut roots = RootCertStore::empty();
        roots.add(self.0.der().clone()).unwrap();
        let config = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
            .with_safe_default_protocol_versions()
            .unwrap();
        let connector = TlsConnector::from(Arc::new(
            config.with_root_certificates(roots).with_no_client_auth(),
        ));
        let address = broker.address(scheme);
        let stream = connector
            .connect(address.ip().into(), TcpStream::connect(address).await.unwrap())
            .await
            .ok()?;
        Some(
            Api::at(address).as_user("guest", "guest").send_over(stream, "GET", path, b"").await?.0,
        )
    }
}

const BOTH: &str = "127.0.0.1:0,tls://127.0.0.1:0";
const FILES: [&str; 6] =
    ["--tls-cert", "broker.pem", "--tls-key", "broker.key", "--tls-client-ca", "ca.pem"];

async fn start(more: &[&str]) -> (Broker, Authority) {
    let folder = TempDir::new().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    authority.issue(folder.path(), "broker");
    let listeners = ["--amqp-listen", BOTH, "--http-listen", BOTH, "--metrics-listen", BOTH];
    (Broker::start_in(folder, &[&FILES[..], &listeners, more].concat(), &[]).await, authority)
}

async fn publish(broker: &Broker, login: &str, certificate: Option<&str>, lines: &str) -> Finished {
    let mut command = warren(broker.folder());
    command.args([
        "publish",
        "jobs",
        "--ca-file",
        "ca.pem",
        "--url",
        &format!("amqps://{login}{}", broker.address("amqps")),
    ]);
    command.args(
        certificate
            .into_iter()
            .flat_map(|name| [format!("--cert-file={name}.pem"), format!("--key-file={name}.key")]),
    );
    finish(&mut command, lines).await
}

#[tokio::test]
async fn every_listener_speaks_tls_and_is_not_harmed_by_a_client_that_does_not() {
    let (broker, authority) = start(&[]).await;
    assert_eq!(Api::at(broker.address("https")).try_send("GET", "overview", b"").await, None);
    assert!(
        crate::support::Client::connect(&format!("amqp://{}", broker.address("amqps")))
            .await
            .is_err()
    );

    assert_eq!(authority.get(&broker, "https", "overview").await, Some(200));
    assert_eq!(authority.get(&broker, "metrics+tls", "/metrics").await, Some(200));
    publish(&broker, "guest:guest@", None, &format!("{}\n", "x".repeat(100_000)).repeat(50))
        .await
        .assert_succeeded();
    assert_eq!(broker.queue("jobs").count("message_bytes").await, 5_000_000);

    // Far more than a socket holds, so that the end of it has to be flushed.
    let url = format!("amqps://guest:guest@{}", broker.address("amqps"));
    let worker = warren(broker.folder())
        .args([
            "work",
            "jobs",
            "--concurrency",
            "50",
            "--ca-file",
            "ca.pem",
            "--url",
            &url,
            "--",
            "/bin/true",
        ])
        .spawn();
    broker.queue("jobs").wait_for("messages", 0).await;
    assert_eq!(broker.get("connections?sort=ssl&sort_reverse=true").await[0]["ssl"], true);
    drop(worker);
}

#[tokio::test]
async fn certificate_logs_in_the_user_that_it_names_if_the_authority_signed_it() {
    let (broker, authority) = start(&["--tls-require-client-cert"]).await;
    for user in ["ada", "CN=bob", "eve"] {
        broker.api().put(&format!("users/{user}"), json!({ "password": "" })).await;
        broker.api().permit(user, [".*"; 3]).await;
    }
    ["ada", "bob", "stranger"].into_iter().for_each(|name| authority.issue(broker.folder(), name));
    Authority::new(broker.folder(), "other").issue(broker.folder(), "eve");

    for (certificate, is_let_in) in
        [("ada", true), ("bob", true), ("stranger", false), ("eve", false)]
    {
        let finished = publish(&broker, "", Some(certificate), "job").await;
        assert_eq!(finished.code == Some(0), is_let_in, "{certificate}: {finished:?}");
    }
    assert_ne!(publish(&broker, "guest:guest@", None, "job").await.code, Some(0));
    assert_eq!(authority.get(&broker, "https", "overview").await, None);
    broker.api().as_user("ada", "").expect(401, "GET", "whoami", json!(null)).await;
    assert_eq!(broker.queue("jobs").count("messages").await, 2);
}

#[tokio::test]
async fn renewed_certificate_is_used_with_no_restart_and_a_broken_one_is_not() {
    let (broker, old) = start(&[]).await;
    fs::write(broker.folder().join("broker.key"), "half written").unwrap();
    broker.signal(Signal::HUP);
    broker.wait_for_log("broker.key").await;
    assert_eq!(old.get(&broker, "https", "overview").await, Some(200));

    let new = Authority::new(broker.folder(), "new");
    new.issue(broker.folder(), "broker");

    eventually("the new certificate", async || new.get(&broker, "https", "overview").await).await;
    assert_eq!(old.get(&broker, "https", "overview").await, None);
}

#[tokio::test]
async fn mistake_in_the_tls_settings_is_named() {
    let folder = TempDir::new().unwrap();
    let authority = Authority::new(folder.path(), "ca");
    ["broker", "ada"].into_iter().for_each(|name| authority.issue(folder.path(), name));
    let cases: [(&[&str], &[&str]); 6] = [
        (&["--metrics-listen", "tls://127.0.0.1:0"], &["tls_cert"]),
        (&FILES, &["no listener takes TLS"]),
        (&FILES[..2], &["tls_key"]),
        (&["--tls-cert", "broker.pem", "--tls-key", "ada.key"], &["ada.key", "broker.pem"]),
        (
            &["--tls-cert", "broker.key", "--tls-key", "broker.key"],
            &["broker.key", "no PEM certificate"],
        ),
        (&["--tls-cert", "missing.pem", "--tls-key", "broker.key"], &["missing.pem"]),
    ];
    for (flags, words) in cases {
        finish(Broker::command(folder.path()).args(flags), "").await.assert_failed_saying(words);
    }
}
