//! Hands each request to the routes.

use axum::Router;
use axum::http::{Request, Uri};
use hyper::body::Incoming;
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use warren_engine::{Listener, Peer};

pub(crate) async fn accept(listener: Listener, routes: Router) {
    let routes = TowerToHyperService::new(routes);
    let handle = move |mut request: Request<Incoming>, peer: Peer| {
        request.extensions_mut().insert(peer);
        tidied(request.uri()).into_iter().for_each(|uri| *request.uri_mut() = uri);
        let response = routes.call(request);
        async { response.await.unwrap_or_else(|never| match never {}) }
    };
    listener.serve_http(move || handle.clone()).await
}

/// RabbitMQ takes a slash at the end of a path, and an empty name for the default exchange.
fn tidied(uri: &Uri) -> Option<Uri> {
    let path = uri.path();
    if !path.starts_with("/api/") || !(path.ends_with('/') || path.contains("//")) {
        return None;
    }
    let path = path.strip_suffix('/').unwrap_or(path);
    let path = if path.starts_with("/api/exchanges/") {
        path.replacen("//", "/amq.default/", 1)
    } else {
        path.into()
    };
    format!("{path}?{}", uri.query().unwrap_or_default()).parse().ok()
}
