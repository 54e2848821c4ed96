//! These options say how a call waits. They are no part of its rules, so a receipt does not store them.

use strum::{IntoStaticStr, VariantArray};

use super::labels::Labels;
use crate::core::error::{Error, Result};
use crate::core::time::Millis;
use crate::core::words::mistake::expected;
use crate::core::words::{self, Keyword, Words};

const MAX_PRIORITY: u64 = 100;
const MAX_NAME_BYTES: usize = 128;

#[derive(Clone, Copy, Default)]
pub struct Queueing<'a> {
    pub priority: i8,
    pub inbox: Option<InboxTag<'a>>,
    /// These are the labels of the rule that names a tenant, if one does.
    pub labels: Labels<'a>,
    /// That rule's key has this number in the call.
    pub shared_key: usize,
}

impl<'a> Queueing<'a> {
    pub fn share_by(&mut self, key: usize, labels: Labels<'a>) -> Result<()> {
        if self.labels.tenant().is_some() {
            return Err(Error::invalid(
                "only one rule may have TENANT; put it on the limit that tenants share",
            ));
        }
        (self.shared_key, self.labels) = (key, labels);
        Ok(())
    }
}

/// A process chooses one name for its inbox, and a new tag for each call.
#[derive(Clone, Copy)]
pub struct InboxTag<'a> {
    pub name: &'a [u8],
    pub tag: &'a [u8],
}

impl<'a> InboxTag<'a> {
    #[inline]
    pub fn read(words: &mut Words<impl Iterator<Item = &'a [u8]>>) -> Result<Self> {
        let name = words.token("the INBOX name", MAX_NAME_BYTES)?;
        Ok(Self { name, tag: words.token("the INBOX tag", MAX_NAME_BYTES)? })
    }
}

pub fn read_priority<'a>(words: &mut Words<impl Iterator<Item = &'a [u8]>>) -> Result<i8> {
    let word = words.word("PRIORITY")?;
    let (is_negative, digits) = match word {
        [b'-', digits @ ..] => (true, digits),
        [b'+', digits @ ..] | digits => (false, digits),
    };
    let size =
        words::count("PRIORITY", digits, 0, MAX_PRIORITY).ok().and_then(|size| i8::try_from(size).ok());
    let priority = if is_negative { size.and_then(i8::checked_neg) } else { size };
    priority.ok_or_else(|| {
        expected("PRIORITY", format_args!("a whole number from -{MAX_PRIORITY} to {MAX_PRIORITY}"), word)
    })
}

/// The words of a limiter or a lock are either a command's own, or one rule among several.
pub enum Within<'q, 'a> {
    Command(&'q mut Queueing<'a>),
    /// A rule that has no `WAIT` of its own, and may have one, gets this one.
    Rule {
        call_wait: Millis,
        labels: &'q mut Labels<'a>,
    },
}

impl<'a> Within<'_, 'a> {
    /// Gives the place for the value of `option`, which only a whole call may have.
    #[inline]
    pub fn queueing(&mut self, option: &str) -> Result<&mut Queueing<'a>> {
        match self {
            Self::Command(queueing) => Ok(queueing),
            Self::Rule { .. } => Err(Error::invalid(format_args!(
                "{option} is an option of the whole call; put it into one last argument, after the rules"
            ))),
        }
    }

    #[inline]
    pub fn labels(&mut self) -> &mut Labels<'a> {
        match self {
            Self::Command(queueing) => &mut queueing.labels,
            Self::Rule { labels, .. } => labels,
        }
    }

    pub fn read_choice(&mut self, words: &mut Words<impl Iterator<Item = &'a [u8]>>) -> Result<()> {
        match self {
            Self::Command(_) => Err(Error::invalid("CHOICE works only in a rule of RL.ALL or RL.RESERVE")),
            Self::Rule { labels, .. } => labels.read_choice(words),
        }
    }

    #[inline]
    pub fn default_wait(&self) -> Millis {
        match self {
            Self::Command(_) => Millis::ZERO,
            Self::Rule { call_wait, .. } => *call_wait,
        }
    }
}

#[derive(Clone, Copy, IntoStaticStr, VariantArray)]
#[strum(serialize_all = "UPPERCASE")]
enum Opt {
    Wait,
    Priority,
    Inbox,
    Tenant,
}

/// The last argument of `RL.ALL` or `RL.RESERVE` can hold these.
#[derive(Clone, Copy, Default)]
pub struct CallOptions<'a> {
    pub wait: Millis,
    pub queueing: Queueing<'a>,
}

impl<'a> CallOptions<'a> {
    /// Gives `None` if `text` is rather a key whose rule is missing.
    pub fn parse(text: &'a [u8]) -> Result<Option<Self>> {
        let all_words = text.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty());
        let mut start = all_words.clone();
        if start.next().and_then(Opt::spelled).is_none() || start.next().is_none() {
            return Ok(None);
        }
        Self::read(Words::new(all_words)).map(Some).map_err(|error| match error {
            Error::Invalid(cause) => Error::invalid(format_args!("options: {cause}")),
            other => other,
        })
    }

    fn read(mut words: Words<impl Iterator<Item = &'a [u8]>>) -> Result<Self> {
        let mut options = Self::default();
        while let Some(option) = words.option::<Opt>()? {
            match option {
                Opt::Wait => options.wait = words.duration_or_zero(option.name())?,
                Opt::Priority => options.queueing.priority = read_priority(&mut words)?,
                Opt::Inbox => options.queueing.inbox = Some(InboxTag::read(&mut words)?),
                Opt::Tenant => {
                    return Err(Error::invalid("TENANT belongs in the rule of the limit that tenants share"));
                }
            }
        }
        Ok(options)
    }
}
