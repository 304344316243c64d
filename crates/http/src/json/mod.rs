//! JSON on its way in and out.

mod body;
mod fields;
mod lenient;
pub(crate) mod message;
pub(crate) mod stats;

use serde_json::Value;

pub(crate) use self::body::{Body, Upload, parse, read_body};
pub(crate) use self::fields::{Fields, table, text, value};
pub(crate) use self::lenient::{Flag, Object, Short, Words};

/// The fields of both objects.
pub(crate) fn merged(mut object: Value, more: Value) -> Value {
    if let (Value::Object(object), Value::Object(more)) = (&mut object, more) {
        object.extend(more);
    }
    object
}
