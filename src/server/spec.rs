//! How a command describes itself to the server: flags, keys and `COMMAND DOCS`.

use std::ffi::CStr;

/// This is a release of the module, for saying when a command or an option came.
#[derive(Clone, Copy)]
pub enum Release {
    V0_1,
    V0_2,
}

impl Release {
    pub fn text(self) -> &'static CStr {
        match self {
            Self::V0_1 => c"0.1.0",
            Self::V0_2 => c"0.2.0",
        }
    }
}

/// A spec is the one description of a command.
pub struct Spec {
    pub name: &'static CStr,
    pub summary: &'static CStr,
    pub complexity: &'static CStr,
    pub since: Release,
    pub effect: Effect,
    pub keys: Keys,
    /// With the command's name. Negative for "at least".
    pub arity: i32,
    pub params: &'static [Param],
    /// This names the fields of the reply, for `RL.HELP`.
    pub reply: &'static str,
    /// These are calls on an empty server, each with its reply as `redis-cli --json` prints it.
    pub example: &'static [(&'static str, &'static str)],
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    /// Refused when the server is out of memory.
    Grants,
    GrantsOrWaits,
    /// Ends what was granted, so it works when the server is out of memory.
    Finishes,
    /// This is an operator's write. It is in none of the categories that an application's user has.
    Administers,
    /// This is an operator's look across keys, in the same categories.
    Inspects,
    /// This touches no data.
    Explains,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    None,
    First,
    /// Arguments 1, 3, 5 and so on.
    EveryOther,
    /// Arguments 1, 2, 4, 6 and so on.
    FirstThenEveryOther,
}

#[derive(Clone, Copy)]
pub enum Shape {
    /// With the index of its key specification.
    Key(i32),
    Text,
    Integer,
    Flag,
    OneOf(&'static [Param]),
    Block(&'static [Param]),
}

#[derive(Clone, Copy)]
pub struct Param {
    pub name: &'static CStr,
    pub shape: Shape,
    pub keyword: Option<&'static CStr>,
    pub optional: bool,
    pub repeats: bool,
    /// This is set for an option that came after its command.
    pub since: Option<Release>,
}

impl Param {
    pub const KEY: Self = Self::new(c"key", Shape::Key(0));

    pub const fn new(name: &'static CStr, shape: Shape) -> Self {
        Self { name, shape, keyword: None, optional: false, repeats: false, since: None }
    }

    pub const fn text(name: &'static CStr) -> Self {
        Self::new(name, Shape::Text)
    }

    pub const fn integer(name: &'static CStr) -> Self {
        Self::new(name, Shape::Integer)
    }

    pub const fn flag(name: &'static CStr, keyword: &'static CStr) -> Self {
        Self::new(name, Shape::Flag).after(keyword)
    }

    pub const fn after(self, keyword: &'static CStr) -> Self {
        Self { keyword: Some(keyword), ..self }
    }

    pub const fn optional(self) -> Self {
        Self { optional: true, ..self }
    }

    pub const fn since(self, release: Release) -> Self {
        Self { since: Some(release), ..self }
    }

    pub const fn repeated(self) -> Self {
        Self { repeats: true, ..self }
    }
}
