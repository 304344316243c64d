//! Warren's HTTP front door: RabbitMQ's management API, the console, metrics for Prometheus, and alerts
//! by webhook.

mod api;
mod caller;
mod console;
mod definitions;
mod error;
mod json;
mod listing;
mod metrics;
mod server;
mod webhook;

use axum::Router;
use axum::middleware::from_fn_with_state;
use warren_engine::{Broker, Listener, Tls};

pub use crate::definitions::Definitions;
pub use crate::error::ApiError;
pub use crate::webhook::{Webhook, watch_alerts};

/// The level of RabbitMQ's API that this one follows.
const RABBITMQ_VERSION: &str = "4.2.0";
const VERSION: &str = env!("CARGO_PKG_VERSION");

#[derive(Clone)]
pub struct Server {
    pub broker: Broker,
    pub max_message_size: u64,
    pub max_connections: usize,
    pub tls: Option<Tls>,
}

impl Server {
    /// Never returns.
    pub async fn serve(self, listener: Listener) {
        // A route needs a login unless it is added after this layer.
        let routes = Router::new()
            .merge(api::routes())
            .merge(metrics::routes())
            .route_layer(from_fn_with_state(self.clone(), caller::log_in))
            .merge(api::health::public_routes())
            .merge(console::routes(&self));
        self.accept(listener, routes).await
    }

    /// The same for a listener that serves only metrics, to anybody.
    pub async fn serve_metrics(self, listener: Listener) {
        self.accept(listener, metrics::public_routes()).await
    }

    async fn accept(self, listener: Listener, routes: Router<Self>) {
        server::accept(listener, routes.fallback(async || ApiError::not_found()).with_state(self))
            .await
    }
}
