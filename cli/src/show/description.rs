//! What `RL.INFO` says of a key, with every name in it escaped.

use std::collections::BTreeMap;

use redis::Value;
use serde_json::{Map, Value as Json};

use crate::text::key_name;

pub struct Description(Map<String, Json>);

impl Description {
    pub fn new(fields: &BTreeMap<String, Value>) -> Self {
        Self(fields.iter().map(|(name, value)| (key_name(name.as_bytes()), to_json(value))).collect())
    }

    pub fn text(&self, field: &str) -> Option<&str> {
        self.0.get(field)?.as_str()
    }

    pub fn number(&self, field: &str) -> Option<u64> {
        self.0.get(field)?.as_u64()
    }

    /// Gives the override's limit, and its time left in milliseconds.
    pub fn overridden(&self) -> Option<(u64, u64)> {
        let fields = self.0.get("override")?;
        Some((fields.get("limit")?.as_u64()?, fields.get("ttl_ms")?.as_u64()?))
    }

    /// Gives each tenant that waits, with its number of calls, the largest first.
    pub fn tenants(&self) -> impl Iterator<Item = (&str, u64)> {
        let tenants = self.0.get("tenants").and_then(Json::as_array).into_iter().flatten();
        tenants.filter_map(|tenant| Some((tenant.get("name")?.as_str()?, tenant.get("waiting")?.as_u64()?)))
    }

    pub fn json(&self, key: &[u8]) -> Json {
        let mut fields = self.0.clone();
        fields.insert("key".into(), key_name(key).into());
        Json::Object(fields)
    }
}

fn to_json(value: &Value) -> Json {
    match value {
        Value::Int(number) => Json::from(*number),
        Value::BulkString(bytes) => key_name(bytes).into(),
        Value::SimpleString(text) => key_name(text.as_bytes()).into(),
        Value::Array(items) => items.iter().map(to_json).collect(),
        Value::Map(fields) => {
            let field =
                |(name, value): &(Value, Value)| Some((to_json(name).as_str()?.to_owned(), to_json(value)));
            Json::Object(fields.iter().filter_map(field).collect())
        }
        _ => Json::Null,
    }
}
