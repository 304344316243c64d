//! The health check.

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

use crate::support::{Broker, in_time};

async fn get(broker: &Broker, path: &str) -> String {
    let mut response = String::new();
    let exchange = async {
        let mut stream = TcpStream::connect(broker.address("http")).await?;
        stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await?;
        stream.read_to_string(&mut response).await
    };
    in_time(exchange).await.unwrap();
    response
}

#[tokio::test]
async fn broker_is_healthy_as_soon_as_it_says_that_it_is_ready() {
    let broker = Broker::start().await;

    let response = get(&broker, "/api/health/checks/ready-to-serve-clients").await;

    assert!(response.starts_with("HTTP/1.0 200"), "{response}");
    assert!(response.ends_with(r#"{"status":"ok"}"#), "{response}");
}

#[tokio::test]
async fn misspelt_check_does_not_pass() {
    let broker = Broker::start().await;

    let response = get(&broker, "/api/health/checks/ready").await;

    assert!(response.starts_with("HTTP/1.0 404"), "{response}");
}
