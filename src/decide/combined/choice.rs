//! A call with choices is granted with one of them: its rules are charged, together with the common ones.

use smallvec::SmallVec;

use crate::core::error::{Error, Result};
use crate::decide::request::Mask;

const MAX_CHOICES: usize = 16;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Choice {
    pub name: SmallVec<[u8; 16]>,
    /// These are the numbers of its own rules and of the common ones, from 0.
    pub rules: Mask,
}

/// Gathers the choices of a call from its rules, in the order of their first rules.
#[derive(Default)]
pub struct ChoiceList {
    choices: Vec<Choice>,
    named_rules: Mask,
}

impl ChoiceList {
    pub fn add(&mut self, name: &[u8], rule: usize) -> Result<()> {
        self.named_rules = self.named_rules.with(rule);
        if let Some(choice) = self.choices.iter_mut().find(|choice| *choice.name == *name) {
            choice.rules = choice.rules.with(rule);
        } else if self.choices.len() < MAX_CHOICES {
            self.choices.push(Choice { name: SmallVec::from_slice(name), rules: Mask::of(rule) });
        } else {
            return Err(Error::invalid(format_args!("a call may have at most {MAX_CHOICES} choices")));
        }
        Ok(())
    }

    #[inline]
    pub fn finish(mut self, rule_count: usize) -> Vec<Choice> {
        for choice in &mut self.choices {
            let common = (0..rule_count).filter(|rule| !self.named_rules.has(*rule));
            choice.rules = common.fold(choice.rules, Mask::with);
        }
        self.choices
    }
}
