//! `/api/users`.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Edit, Grants, Name, PasswordHash, Tag, User, UserEdit, View};
use warren_engine::{Broker, recognise_hash};

use super::only;
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Body, Words};
use crate::listing::Listing;

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/users", get(list))
        .route("/users/without-permissions", get(without_permissions))
        .route("/users/bulk-delete", post(remove_several))
        .route("/users/{name}", get(one).put(set).delete(remove))
}

async fn list(caller: Caller, listing: Listing) -> Result<Response> {
    listing
        .respond(
            caller.view(None, View::Users { name: None }).await?,
            |(name, _)| ("", name),
            describe,
        )
        .await
}

async fn without_permissions(caller: Caller, listing: Listing) -> Result<Response> {
    let grants: Vec<(Name, Grants)> = caller.view(None, View::Grants).await?;
    let mut users: Vec<(Name, User)> = caller.view(None, View::Users { name: None }).await?;
    users.retain(|(name, _)| grants.iter().all(|(_, it)| !it.permissions.contains_key(name)));
    listing.respond(users, |(name, _)| ("", name), describe).await
}

impl Caller {
    pub(crate) async fn user(&self, name: &Name) -> Result<(Name, User)> {
        only(self.view(None, View::Users { name: Some(name.clone()) }).await?)
    }
}

async fn one(caller: Caller, Path(name): Path<Name>) -> Result<Json<Value>> {
    Ok(Json(describe(&caller.user(&name).await?)))
}

/// The secrets are values, as the error for a text of another type would quote it.
#[derive(Deserialize)]
pub(crate) struct GivenUser {
    password: Option<Value>,
    password_hash: Option<Value>,
    hashing_algorithm: Option<String>,
    tags: Option<Words>,
}

impl GivenUser {
    /// An empty password or hash means that no password works.
    pub async fn into_edit(self, broker: &Broker) -> Result<UserEdit> {
        let [password, hash] = [("password", self.password), ("password_hash", self.password_hash)]
            .map(|(key, value)| {
                value
                    .map(|it| {
                        it.as_str()
                            .map(String::from)
                            .ok_or_else(|| ApiError::bad(format!("{key} has to be text")))
                    })
                    .transpose()
            });
        let (password, hash) = (password?, hash?);
        let is_mentioned = password.is_some() || hash.is_some();
        let hash = match (password.filter(|it| !it.is_empty()), hash.filter(|it| !it.is_empty())) {
            (Some(_), Some(_)) => {
                return Err(ApiError::bad("give a password or a password_hash, not both"));
            }
            (Some(password), None) => Some(broker.hash_password(password).await?),
            (None, Some(hash)) => Some(decode_hash(&hash, self.hashing_algorithm)?),
            (None, None) => None,
        };
        Ok(UserEdit {
            password: is_mentioned.then_some(hash),
            tags: self.tags.map(|Words(tags)| tags),
        })
    }
}

fn decode_hash(encoded: &str, algorithm: Option<String>) -> Result<PasswordHash> {
    let hash = STANDARD.decode(encoded.trim()).ok().and_then(recognise_hash);
    let hash = hash.ok_or_else(|| ApiError::bad("password_hash is not the base64 of a salt and a SHA-256, SHA-512, MD5 or Argon2 digest"))?;
    // RabbitMQ has exported one of its algorithms under the name of another.
    let is_known = |named: &String| {
        ["sha256", "sha512", "md5", "argon2"]
            .iter()
            .any(|it| named.to_lowercase().replace('-', "").contains(it))
    };
    match algorithm.filter(|named| !named.is_empty() && !is_known(named)) {
        Some(named) => Err(ApiError::bad(format!("unknown hashing_algorithm '{named}'"))),
        None => Ok(hash),
    }
}

async fn set(
    caller: Caller,
    Path(name): Path<Name>,
    Body(given): Body<GivenUser>,
) -> Result<StatusCode> {
    // Before the work of hashing.
    caller.require(Tag::Administrator)?;
    caller.put(Edit::User { name, to: Some(given.into_edit(&caller.broker).await?) }).await
}

async fn remove(caller: Caller, Path(name): Path<Name>) -> Result<StatusCode> {
    caller.delete(Edit::User { name, to: None }).await
}

#[derive(Deserialize)]
struct Several {
    users: Vec<Name>,
}

async fn remove_several(
    caller: Caller,
    Body(Several { users }): Body<Several>,
) -> Result<StatusCode> {
    caller
        .edit(Vec::from_iter(users.into_iter().map(|name| Edit::User { name, to: None })))
        .await
        .map(|_| StatusCode::NO_CONTENT)
}

pub(crate) fn describe((name, user): &(Name, User)) -> Value {
    json!({
        "name": name,
        "tags": user.tags,
        "limits": user.limits,
        "password_hash": user.password.as_ref().map(|hash| STANDARD.encode(&hash.bytes)).unwrap_or_default(),
        "hashing_algorithm": user.password.as_ref().map_or(warren_core::HashAlgorithm::Sha256, |hash| hash.algorithm),
    })
}
