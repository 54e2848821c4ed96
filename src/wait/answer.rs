//! An answer to a call that has waited may be kept, and so owns its bytes.

use std::sync::Arc;

use crate::decide::any::AnyAnswer;
use crate::decide::request::Outcome;

/// An attachment is the end of a key's value. The duplicates of a request share one copy of that value.
#[derive(Clone, Debug)]
pub struct Attachment {
    pub value: Arc<[u8]>,
    pub length: usize,
}

impl Attachment {
    pub fn bytes(&self) -> &[u8] {
        self.value.get(self.value.len().saturating_sub(self.length)..).unwrap_or_default()
    }
}

/// This is the part of a decision that goes to the client.
#[derive(Clone, Debug)]
pub struct Answered {
    pub answer: AnyAnswer,
    pub outcome: Outcome,
    pub attachment: Option<Attachment>,
}
