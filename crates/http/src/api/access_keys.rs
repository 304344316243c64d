//! `/api/access-keys`, with which users sign SQS requests. No answer has a secret.

use axum::extract::Path;
use axum::http::StatusCode;
use axum::routing::{get, put};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{AccessKey, Edit, Name, View};

use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::Body;

pub(super) fn routes() -> Router<Server> {
    Router::new()
        .route("/access-keys", get(list))
        .route("/access-keys/{id}", put(set).delete(remove))
}

async fn list(caller: Caller) -> Result<Json<Value>> {
    let keys: Vec<(Name, AccessKey)> = caller.view(None, View::AccessKeys).await?;
    Ok(Json(
        keys.iter()
            .map(|(id, key)| json!({ "id": id, "user": key.user, "vhost": key.vhost }))
            .collect(),
    ))
}

/// The secret is a value, as the error for one of another type would quote it.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Given {
    user: Name,
    vhost: Option<Name>,
    secret: Value,
}

async fn set(
    caller: Caller,
    Path(id): Path<Name>,
    Body(Given { user, vhost, secret }): Body<Given>,
) -> Result<StatusCode> {
    if !id.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it)) {
        return Err(ApiError::bad(
            "the id of an access key has letters, digits, hyphens, underscores and periods",
        ));
    }
    // A signature that is overheard lets a short one be guessed at leisure.
    let secret = secret
        .as_str()
        .filter(|it| (16..=255).contains(&it.len()))
        .ok_or_else(|| ApiError::bad("the secret is text of 16 to 255 bytes"))?;
    caller
        .put(Edit::AccessKey {
            id,
            to: Some(AccessKey { user, vhost: vhost.unwrap_or("/".into()), secret: secret.into() }),
        })
        .await
}

async fn remove(caller: Caller, Path(id): Path<Name>) -> Result<StatusCode> {
    caller.delete(Edit::AccessKey { id, to: None }).await
}
