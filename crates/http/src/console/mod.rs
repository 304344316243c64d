//! The console: pages that are rendered here, from the same views and calls as the API's.
//!
//! Every page is at the top level and every link is relative, so it works under any path prefix.

mod actions;
mod chart;
mod graph;
mod layout;
mod login;
mod pages;
mod params;
mod payload;
mod questions;
mod visit;
mod words;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::Response;
use axum::routing::{get, post};

use crate::Server;

const POLICY: &str = "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
                      form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// A name, a type and the contents.
const ASSETS: [(&str, &str, &str); 3] = [
    ("console.css", "text/css; charset=utf-8", include_str!("assets/console.css")),
    ("console.js", "text/javascript; charset=utf-8", include_str!("assets/console.js")),
    ("icon.svg", "image/svg+xml", include_str!("assets/icon.svg")),
];

pub(crate) fn routes(server: &Server) -> Router<Server> {
    let private =
        pages::routes().route("/act", post(actions::act)).route("/logout", post(login::log_out));
    let all = private
        .route_layer(from_fn_with_state(server.clone(), visit::admit))
        .route("/login", get(login::form).post(login::log_in));
    let with_assets = ASSETS.into_iter().fold(all, |routes, (name, kind, contents)| {
        routes.route(
            &format!("/{name}"),
            get(async move || ([(CONTENT_TYPE, kind), (CACHE_CONTROL, "max-age=86400")], contents)),
        )
    });
    with_assets.route_layer(map_response(protect))
}

async fn protect(mut response: Response) -> Response {
    let headers = [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (REFERRER_POLICY, "same-origin"),
        (CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in headers {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}
