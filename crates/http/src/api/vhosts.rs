//! `/api/vhosts`.

use std::collections::BTreeMap;

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use serde::Deserialize;
use serde_json::{Value, json};
use warren_core::{Edit, Name, Permissions, Totals, VhostEdit, VhostSettings, View};

use super::{made, only};
use crate::Server;
use crate::caller::Caller;
use crate::error::{ApiError, Result};
use crate::json::{Body, Flag, Words, merged, stats};
use crate::listing::Listing;

pub(super) fn routes() -> Router<Server> {
    let protection = post(async |caller, name| protect(caller, name, true).await)
        .delete(async |caller, name| protect(caller, name, false).await);
    Router::new()
        .route("/vhosts", get(list))
        .route("/vhosts/{vhost}", get(one).put(set).delete(remove))
        .route("/vhosts/{vhost}/deletion/protection", protection)
}

impl Caller {
    pub(crate) async fn vhosts(&self, vhost: Option<&Name>) -> Result<Vec<(Name, VhostSettings)>> {
        self.view(vhost, View::Vhosts).await
    }
}

async fn described(
    caller: &Caller,
    vhost: Option<&Name>,
    listing: &Listing,
) -> Result<Vec<(Name, Value)>> {
    let totals: Vec<Totals> = caller
        .view(vhost, View::Totals { node: None, with_history: listing.wants_history() })
        .await?;
    let mut totals = BTreeMap::from_iter(totals.into_iter().map(|it| (it.vhost.clone(), it)));
    let describe = |vhost: (Name, VhostSettings)| {
        let Totals { depth, mut reading, .. } = totals.remove(&vhost.0).unwrap_or_default();
        listing.trim_history(&mut reading);
        let traffic = json!({ "tracing": false, "message_stats": stats::of_a_vhost(&reading) });
        (
            vhost.0.clone(),
            [stats::depth(&depth, &reading), traffic].into_iter().fold(definition(&vhost), merged),
        )
    };
    Ok(caller.vhosts(vhost).await?.into_iter().map(describe).collect())
}

async fn list(caller: Caller, listing: Listing) -> Result<Response> {
    let all = described(&caller, None, &listing).await?;
    listing.respond(all, |(name, _)| ("", name), |(_, described)| described.clone()).await
}

async fn one(caller: Caller, Path(name): Path<Name>, listing: Listing) -> Result<Json<Value>> {
    Ok(Json(listing.columns_of(only(described(&caller, Some(&name), &listing).await?)?.1)))
}

#[derive(Default, Deserialize)]
pub(crate) struct GivenVhost {
    description: Option<String>,
    tags: Option<Words>,
    #[serde(alias = "defaultqueuetype")]
    default_queue_type: Option<String>,
    protected_from_deletion: Option<Flag>,
    /// Exports have the same again in here, or only in here.
    metadata: Option<Box<Self>>,
}

impl GivenVhost {
    /// Returns whether its queues were to be streams by default.
    pub fn forget_stream_default(&mut self) -> bool {
        let within = self.metadata.as_mut().is_some_and(|it| it.forget_stream_default());
        self.default_queue_type.take_if(|kind| kind == "stream").is_some() || within
    }

    pub fn into_edit(self) -> Result<VhostEdit> {
        let within = self.metadata.unwrap_or_default();
        let defaults_to_quorum =
            match self.default_queue_type.or(within.default_queue_type).as_deref() {
                None | Some("" | "undefined") => None,
                Some(kind @ ("classic" | "quorum")) => Some(kind == "quorum"),
                Some(other) => {
                    return Err(ApiError::bad(format!(
                        "default_queue_type is 'classic' or 'quorum', not '{other}'"
                    )));
                }
            };
        Ok(VhostEdit {
            description: self.description.or(within.description),
            tags: self.tags.or(within.tags).map(|Words(tags)| tags),
            defaults_to_quorum,
            is_protected: self
                .protected_from_deletion
                .or(within.protected_from_deletion)
                .map(|Flag(it)| it),
        })
    }
}

impl Caller {
    /// Whoever makes a vhost may do anything in it. Returns whether it existed.
    pub(crate) async fn set_vhost(&self, name: Name, to: VhostEdit) -> Result<bool> {
        let mut edits = vec![Edit::Vhost { name: name.clone(), to: Some(to) }];
        if let Err(ApiError::NotFound(_)) = self.vhosts(Some(&name)).await {
            edits.push(Edit::Permissions {
                vhost: name,
                user: self.account.name.clone(),
                to: Some(Permissions::all()),
            });
        }
        Ok(self.edit(edits).await?.existed)
    }
}

async fn set(
    caller: Caller,
    Path(name): Path<Name>,
    Body(given): Body<GivenVhost>,
) -> Result<StatusCode> {
    caller.set_vhost(name, given.into_edit()?).await.map(made)
}

async fn remove(caller: Caller, Path(name): Path<Name>) -> Result<StatusCode> {
    caller.delete(Edit::Vhost { name, to: None }).await
}

async fn protect(caller: Caller, Path(name): Path<Name>, is_protected: bool) -> Result<StatusCode> {
    caller.vhosts(Some(&name)).await?;
    caller
        .put(Edit::Vhost {
            name,
            to: Some(VhostEdit { is_protected: Some(is_protected), ..VhostEdit::default() }),
        })
        .await
}

pub(crate) fn definition((name, settings): &(Name, VhostSettings)) -> Value {
    let metadata = json!({
        "description": settings.description,
        "tags": settings.tags,
        "default_queue_type": if settings.defaults_to_quorum { "quorum" } else { "classic" },
        "protected_from_deletion": settings.is_protected,
    });
    merged(json!({ "name": name, "metadata": metadata }), metadata)
}
