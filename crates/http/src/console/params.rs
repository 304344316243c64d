//! What a query string or a form says, and links that say it.

use std::convert::Infallible;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Deserialize;
use serde_json::Value;
use warren_core::{Name, State};

use crate::error::{ApiError, Result};
use crate::listing::Listing;

const ROWS: usize = 50;

#[derive(Clone, Default)]
pub(super) struct Params(pub Vec<(String, String)>);

impl<S: Sync> FromRequestParts<S> for Params {
    type Rejection = Infallible;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::parse(request.uri.query().unwrap_or_default().as_bytes()))
    }
}

impl Params {
    pub fn parse(encoded: &[u8]) -> Self {
        Self(form_urlencoded::parse(encoded).into_owned().collect())
    }

    /// Empty if it is missing.
    pub fn get(&self, key: &str) -> &str {
        self.all(key).next().unwrap_or_default()
    }

    pub fn all(&self, key: &str) -> impl Iterator<Item = &str> {
        self.0.iter().filter(move |(name, _)| name == key).map(|(_, value)| value.as_str())
    }

    pub fn given(&self, key: &str) -> Option<&str> {
        Some(self.get(key)).filter(|value| !value.is_empty())
    }

    pub fn name(&self, key: &str) -> Name {
        self.get(key).into()
    }

    /// The vhost, and the name of something in it.
    pub fn place(&self) -> (Name, Name) {
        (self.name("vhost"), self.name("name"))
    }

    pub fn vhost(&self) -> Option<Name> {
        self.given("vhost").map(Name::from)
    }

    pub fn state(&self) -> Result<State> {
        State::deserialize(Value::from(self.get("state"))).map_err(ApiError::bad)
    }

    pub fn page(&self) -> usize {
        self.get("page").parse().unwrap_or(1).max(1)
    }

    pub fn listing(&self, sort: &str, is_reversed: bool) -> Listing {
        Listing::page_of(self.page(), ROWS, self.get("q").trim(), sort, is_reversed)
    }

    pub fn pages(count: usize) -> usize {
        count.div_ceil(ROWS)
    }

    /// To `page`, with these in place of its own of the same names.
    pub fn link(&self, page: &str, changes: &[(&str, &str)]) -> String {
        let kept =
            self.0.iter().filter(|(key, _)| changes.iter().all(|(changed, _)| changed != key));
        link(
            page,
            &Vec::from_iter(
                kept.map(|(key, value)| (&**key, &**value)).chain(changes.iter().copied()),
            ),
        )
    }
}

/// What is empty is left out.
pub(super) fn link(page: &str, params: &[(&str, &str)]) -> String {
    let given = params.iter().filter(|(_, value)| !value.is_empty());
    let query = form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { format!("./{page}") } else { format!("./{page}?{query}") }
}

pub(super) fn link_to(page: &str, vhost: &str, name: &str) -> String {
    link(page, &[("vhost", vhost), ("name", name)])
}

/// A link that has come from the browser, made into one that cannot leave the console.
pub(super) fn own_link(given: &str) -> String {
    let (page, query) = given.split_once('?').unwrap_or((given, ""));
    let page = Some(page.trim_start_matches("./"))
        .filter(|page| page.bytes().all(|it| it.is_ascii_lowercase()));
    page.map_or("./".into(), |page| Params::parse(query.as_bytes()).link(page, &[]))
}
