//! Each command has a file here, which describes it, parses its arguments and writes its reply.

mod all;
mod arguments;
mod commit;
mod controls;
mod extend;
mod help;
mod idem;
mod inbox;
mod info;
mod limiter;
mod lock;
mod page;
mod release;
mod replicas;
mod report;
mod reserve;
mod scan;
mod settle;
mod throttle;
mod top;

use crate::server::{Registration, settings};

const ALWAYS: &[Registration] = &[
    Registration::of::<limiter::Fixed>(),
    Registration::of::<limiter::Slide>(),
    Registration::of::<limiter::Bucket>(),
    Registration::of::<all::All>(),
    Registration::of::<reserve::Reserve>(),
    Registration::of::<settle::Settle>(),
    Registration::of::<page::Page>(),
    Registration::of::<idem::Idem>(),
    Registration::of::<lock::Lock>(),
    Registration::of::<extend::Extend>(),
    Registration::of::<release::Release>(),
    Registration::of::<commit::Commit>(),
    Registration::of::<inbox::Inbox>(),
    Registration::of::<inbox::Cancel>(),
    Registration::of::<replicas::Replicas>(),
    Registration::of::<controls::Ban>(),
    Registration::of::<controls::Unban>(),
    Registration::of::<controls::Override>(),
    Registration::of::<info::Info>(),
    Registration::of::<top::Top>(),
    Registration::of::<scan::Scan>(),
    Registration::of::<help::Help>(),
];

/// Lists the commands that the module has under its settings.
pub fn enabled() -> impl Iterator<Item = Registration> {
    ALWAYS.iter().copied().chain(settings::cl_throttle().then_some(Registration::of::<throttle::Throttle>()))
}

/// Gives the same arguments to every parser, and collects their errors.
#[cfg(any(test, fuzzing))]
pub fn parse_every_way(args: &[&[u8]]) -> Vec<crate::core::error::Error> {
    use strum::VariantArray;

    use crate::decide::claim::{idem_request::IdemRequest, lock_request::LockRequest};
    use crate::decide::combined::any_rule::AnyRule;
    use crate::decide::limit::text::{self, Family};
    use crate::decide::queueing::{CallOptions, InboxTag, Queueing};

    let words = || crate::core::words::Words::new(args.iter().copied());
    let mut errors = vec![
        LockRequest::parse(words(), &mut Queueing::default()).err(),
        IdemRequest::parse(words(), &mut Queueing::default()).err(),
        inbox::parse_read(words()).err(),
        InboxTag::read(&mut words()).err(),
        CallOptions::parse(&args.join(&b' ')).err(),
        page::parse(words()).err(),
        commit::parse(words()).err(),
        controls::parse_override(words()).err(),
        top::parse(words()).err(),
        scan::parse(words()).err(),
        throttle::parse(words()).err(),
        AnyRule::parse(&args.join(&b' ')).err(),
    ];
    errors.extend(
        Family::VARIANTS.iter().map(|family| text::parse(*family, words(), &mut Queueing::default()).err()),
    );
    errors.into_iter().flatten().collect()
}
