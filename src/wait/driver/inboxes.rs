//! This connects the inboxes to the real server: their ids, their blocked reads and the node's role.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use redis_module::server_events::ServerRole;
use redis_module_macros::role_changed_event_handler;

use super::host::{self, STATE, notify, serve};
use crate::core::error::Result;
use crate::core::sync::exclusive;
use crate::core::time::Millis;
use crate::decide::queueing::InboxTag;
use crate::server::listen::{self, Listener};
use crate::server::{Arg, Context, connections, on_server_event};
use crate::wait::call::Address;
use crate::wait::inbox::{InboxId, Inboxes, Read, ReaderId, Reading, Tags};
use crate::wait::service::arrivals;

/// Each load of the module draws this anew, so that no two nodes and no two loads share an inbox's id.
static LOAD_NUMBER: AtomicU64 = AtomicU64::new(0);

fn id_prefix() -> String {
    if LOAD_NUMBER.load(Relaxed) == 0 {
        LOAD_NUMBER.store(RandomState::new().hash_one(0) | 1 << 63, Relaxed);
    }
    format!("{:x}-", LOAD_NUMBER.load(Relaxed) >> 16)
}

pub(super) fn forget_load_number() {
    LOAD_NUMBER.store(0, Relaxed);
}

pub(super) fn send_queued(ctx: &Context, inbox: InboxId, wait_left: Millis) {
    ctx.reply_array(4);
    ctx.reply_integer(0);
    ctx.reply_bytes(b"queued");
    ctx.reply_bytes(format!("{}{inbox}", id_prefix()).as_bytes());
    ctx.reply_count(wait_left.0);
}

fn send_tags(ctx: &Context, tags: Option<Tags>) {
    let Some(Tags { cursor, addresses }) = tags else { return ctx.reply_nil() };
    ctx.reply_array(2);
    ctx.reply_count(cursor);
    ctx.reply_array(addresses.len());
    for address in addresses {
        ctx.reply_bytes(&address.tag);
    }
}

struct BlockedRead {
    inbox: InboxId,
    reader: ReaderId,
    cursor: u64,
}

impl Listener for BlockedRead {
    /// The tags are gathered only now, so that one reply has all that a whole turn has told.
    fn reply(&self, ctx: &mut Context) {
        let tags = exclusive(&STATE).mail.inboxes.tags_after(self.inbox, self.cursor);
        send_tags(ctx, tags);
    }

    fn on_disconnect(&self, ctx: &mut Context) {
        change_inboxes(ctx, |inboxes| inboxes.on_broken_read(self.inbox, self.reader));
    }
}

fn change_inboxes(ctx: &mut Context, change: impl FnOnce(&mut Inboxes)) {
    notify(ctx, |service| {
        service.with_state(|state| change(&mut state.mail.inboxes));
        Ok(())
    });
}

fn on_connection_ended(ctx: &mut Context, client_id: u64) {
    if exclusive(&STATE).mail.inboxes.is_reader(client_id) {
        change_inboxes(ctx, |inboxes| inboxes.on_connection_ended(client_id));
    }
}

/// Runs `RL.INBOX`.
pub fn read_inbox(ctx: &mut Context, inbox_id: &[u8], cursor: u64, timeout: Millis) -> Result<()> {
    let number = str::from_utf8(inbox_id).ok().and_then(|id| id.strip_prefix(&id_prefix())?.parse().ok());
    let Some(inbox) = number else {
        ctx.reply_nil();
        return Ok(());
    };
    let timeout = if ctx.may_block() { timeout } else { Millis::ZERO };
    let user_name = ctx.user_name();
    let reading =
        Reading { inbox, cursor, timeout, user_name: user_name.as_deref(), client_id: ctx.client_id() };
    connections::hear_of_ends(ctx, on_connection_ended);
    match serve(ctx, &[], |service| service.with_state(|state| state.mail.inboxes.read(reading)))? {
        Read::NoSuchInbox => send_tags(ctx, None),
        Read::Tags(tags) => send_tags(ctx, Some(tags)),
        Read::Blocks(reader) => listen::block(ctx, reader, Box::new(BlockedRead { inbox, reader, cursor })),
    }
    Ok(())
}

/// Runs `RL.CANCEL`.
pub fn cancel(ctx: &mut Context, key: Arg, tag: InboxTag) -> Result<()> {
    let address = Arc::new(Address::new(ctx.user_name(), tag));
    let db = ctx.db();
    match serve(ctx, &[], |service| arrivals::cancel(service, address, db, key.bytes()))? {
        Some(answered) => host::send(ctx, Ok(answered)),
        None => ctx.reply_nil(),
    }
    Ok(())
}

/// A node that is no longer the primary can grant nothing.
#[role_changed_event_handler]
fn on_role_change(ctx: &redis_module::Context, role: ServerRole) {
    if role == ServerRole::Replica {
        on_server_event(ctx, "a change of role", |ctx| change_inboxes(ctx, Inboxes::close_all));
    }
}
