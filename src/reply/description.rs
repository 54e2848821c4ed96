//! `RL.INFO` and `RL.SCAN` send a key's description as a map.

use crate::decide::describe::{Field, Value};
use crate::server::Context;

pub fn fields(ctx: &Context, description: &[Field]) {
    ctx.reply_map(description.len());
    for (name, value) in description {
        ctx.reply_bytes(name.as_bytes());
        match value {
            Value::Nil => ctx.reply_nil(),
            Value::Integer(number) => ctx.reply_integer(*number),
            Value::Bytes(bytes) => ctx.reply_bytes(bytes),
            Value::Map(inner) => fields(ctx, inner),
            Value::List(items) => {
                ctx.reply_array(items.len());
                for item in items {
                    fields(ctx, item);
                }
            }
        }
    }
}
