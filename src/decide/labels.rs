//! Labels say for whom a rule is charged, and to which choice it belongs. They do not change how it is judged.

use crate::core::error::{Error, Result};
use crate::core::words::Words;

const MAX_LABEL_BYTES: usize = 64;
const MAX_WEIGHT: u64 = 1_000;

#[derive(Clone, Copy, Default)]
pub struct Labels<'a> {
    tenant: Option<&'a [u8]>,
    weight: Option<u64>,
    pub choice: Option<&'a [u8]>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Tenant<'a> {
    pub name: &'a [u8],
    pub weight: u64,
}

impl<'a> Labels<'a> {
    pub fn read_tenant(&mut self, words: &mut Words<impl Iterator<Item = &'a [u8]>>) -> Result<()> {
        self.tenant = Some(words.token("TENANT", MAX_LABEL_BYTES)?);
        Ok(())
    }

    pub fn read_weight(&mut self, words: &mut Words<impl Iterator<Item = &'a [u8]>>) -> Result<()> {
        self.weight = Some(words.count_within("WEIGHT", 1, MAX_WEIGHT)?);
        Ok(())
    }

    pub fn read_choice(&mut self, words: &mut Words<impl Iterator<Item = &'a [u8]>>) -> Result<()> {
        self.choice = Some(words.token("CHOICE", MAX_LABEL_BYTES)?);
        Ok(())
    }

    /// Call this after the last option, since they may come in any order.
    #[inline]
    pub fn check(&self) -> Result<()> {
        if self.weight.is_some() && self.tenant.is_none() {
            return Err(Error::invalid("WEIGHT needs TENANT; what a call takes is its COST"));
        }
        Ok(())
    }

    #[inline]
    pub fn tenant(&self) -> Option<Tenant<'a>> {
        Some(Tenant { name: self.tenant?, weight: self.weight.unwrap_or(1) })
    }
}
