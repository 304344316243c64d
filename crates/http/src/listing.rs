//! Filtering, sorting, paging and columns, for every list.

use std::cmp::Ordering;

use axum::extract::{FromRequestParts, Query};
use axum::http::header::CONTENT_TYPE;
use axum::http::request::Parts;
use axum::response::{IntoResponse, Response};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use warren_core::{Pattern, Reading, SAMPLE_EVERY};

use crate::error::{ApiError, Result};

const USUAL_PAGE: usize = 100;
const LONGEST_PAGE: usize = 500;

/// Anything else in the query is ignored, as in RabbitMQ.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Listing {
    page: Option<usize>,
    page_size: Option<usize>,
    name: String,
    use_regex: bool,
    sort: String,
    sort_reverse: bool,
    columns: String,
    /// How many seconds of history are wanted.
    lengths_age: u64,
    msg_rates_age: u64,
}

impl<S: Sync> FromRequestParts<S> for Listing {
    type Rejection = ApiError;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self> {
        let Query::<Self>(listing) = Query::try_from_uri(&request.uri)?;
        if listing.page == Some(0)
            || listing.page_size.is_some_and(|size| !(1..=LONGEST_PAGE).contains(&size))
        {
            return Err(ApiError::bad(format!(
                "page starts at 1, and page_size is from 1 to {LONGEST_PAGE}"
            )));
        }
        Ok(listing)
    }
}

/// The items that are to be shown, and how many there were before paging and before filtering.
pub(crate) struct Selection<T> {
    pub items: Vec<T>,
    pub filtered: usize,
    pub total: usize,
}

/// An item's vhost and name, by which it is sorted and filtered.
pub(crate) type Identify<T> = fn(&T) -> (&str, &str);

impl Listing {
    pub fn page_of(page: usize, size: usize, name: &str, sort: &str, sort_reverse: bool) -> Self {
        Self {
            page: Some(page.max(1)),
            page_size: Some(size),
            name: name.into(),
            sort: sort.into(),
            sort_reverse,
            ..Self::default()
        }
    }

    pub fn sort(&self) -> &str {
        &self.sort
    }

    pub fn wants_history(&self) -> bool {
        self.lengths_age.max(self.msg_rates_age) > 0
    }

    pub fn trim_history(&self, reading: &mut Reading) {
        let points = self.lengths_age.max(self.msg_rates_age).saturating_mul(1000) / SAMPLE_EVERY;
        reading.history.truncate((points as usize).saturating_add(1).max(2));
    }

    /// It only filters.
    pub fn unpaged(&self) -> Self {
        Self { page: None, ..self.clone() }
    }

    /// A long list is sorted and written off the dispatcher's thread.
    pub async fn respond<T: Send + 'static>(
        self,
        items: Vec<T>,
        identify: Identify<T>,
        describe: impl Fn(&T) -> Value + Send + 'static,
    ) -> Result<Response> {
        spawn_blocking(move || {
            let total = items.len();
            self.sort_and_write(Selection { items, filtered: total, total }, identify, describe)
        })
        .await?
    }

    /// By any field at all, which takes describing every item.
    pub fn sort_and_write<T>(
        &self,
        all: Selection<T>,
        identify: Identify<T>,
        describe: impl Fn(&T) -> Value,
    ) -> Result<Response> {
        let key_of = |item: &T| match self.sort() {
            "" | "name" => Value::Null,
            path => field(&describe(item), path).cloned().unwrap_or_default(),
        };
        let keyed = Vec::from_iter(all.items.into_iter().map(|item| (key_of(&item), item)));
        let chosen =
            self.select(keyed, |(_, item)| identify(item), |(a, _), (b, _)| compare(a, b))?;
        Ok(self.write(&Selection { total: all.total, ..chosen }, |(_, item)| describe(item)))
    }

    /// `rank` comes before the vhost and the name.
    pub fn select<T>(
        &self,
        mut items: Vec<T>,
        identify: impl Fn(&T) -> (&str, &str),
        rank: impl Fn(&T, &T) -> Ordering,
    ) -> Result<Selection<T>> {
        let total = items.len();
        if !self.name.is_empty() {
            let pattern = if self.use_regex {
                self.name.as_str().into()
            } else {
                Pattern::escape(&self.name)
            };
            let pattern = Pattern::new(&format!("(?i){pattern}"))?;
            items.retain(|item| pattern.matches(identify(item).1));
        }
        let (filtered, by_name) = (items.len(), self.sort == "name");
        let order = |a: &T, b: &T| {
            let (first, second) = (identify(a), identify(b));
            let order = if by_name { first.1.cmp(second.1) } else { rank(a, b) }
                .then_with(|| first.cmp(&second));
            if self.sort_reverse { order.reverse() } else { order }
        };
        if let Some(page) = self.page {
            let start = (page - 1).saturating_mul(self.page_size());
            if page > 1 && start >= filtered {
                return Err(ApiError::bad(format!(
                    "Page out of range, page: {page} page size: {}, len: {filtered}",
                    self.page_size()
                )));
            }
            // Only the page itself is sorted.
            if start > 0 {
                items.select_nth_unstable_by(start, order);
                items.drain(..start);
            }
            if items.len() > self.page_size() {
                items.select_nth_unstable_by(self.page_size(), order);
                items.truncate(self.page_size());
            }
        }
        items.sort_by(order);
        Ok(Selection { items, filtered, total })
    }

    pub fn write<T>(&self, selection: &Selection<T>, describe: impl Fn(&T) -> Value) -> Response {
        let Selection { items, filtered, total } = selection;
        let mut body = Vec::new();
        if let Some(page) = self.page {
            let (count, size, pages) =
                (items.len(), self.page_size(), filtered.div_ceil(self.page_size()));
            let counts = format!(
                r#""filtered_count":{filtered},"item_count":{count},"total_count":{total}"#
            );
            body.extend(
                format!(
                    r#"{{{counts},"page":{page},"page_count":{pages},"page_size":{size},"items":"#
                )
                .bytes(),
            );
        }
        body.push(b'[');
        for (at, item) in items.iter().enumerate() {
            body.extend((at > 0).then_some(b','));
            serde_json::to_writer(&mut body, &self.columns_of(describe(item)))
                .expect("a vector takes any length");
        }
        body.push(b']');
        body.extend(self.page.map(|_| b'}'));
        ([(CONTENT_TYPE, "application/json")], body).into_response()
    }

    pub fn columns_of(&self, item: Value) -> Value {
        if self.columns.is_empty() {
            return item;
        }
        let mut chosen = json!({});
        for path in self.columns.split(',').map(str::trim) {
            if let Some(value) = field(&item, path) {
                *path.split('.').fold(&mut chosen, |within, key| &mut within[key]) = value.clone();
            }
        }
        chosen
    }

    fn page_size(&self) -> usize {
        self.page_size.unwrap_or(USUAL_PAGE)
    }
}

fn field<'a>(item: &'a Value, path: &str) -> Option<&'a Value> {
    path.split('.').try_fold(item, |within, key| within.get(key))
}

fn compare(a: &Value, b: &Value) -> Ordering {
    let number =
        |value: &Value| value.as_f64().or(value.as_bool().map(f64::from)).unwrap_or(f64::MIN);
    number(a).total_cmp(&number(b)).then_with(|| a.as_str().cmp(&b.as_str()))
}
