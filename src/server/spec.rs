//! A command describes its flags, keys and arguments once, for the server, `COMMAND DOCS` and `RL.HELP`.

use std::ffi::CStr;

/// A version names the release of the module in which a command or an option came.
#[derive(Clone, Copy)]
pub enum Version {
    V0_1,
    V0_2,
    V0_3,
    V0_4,
}

impl Version {
    pub fn text(self) -> &'static CStr {
        match self {
            Self::V0_1 => c"0.1.0",
            Self::V0_2 => c"0.2.0",
            Self::V0_3 => c"0.3.0",
            Self::V0_4 => c"0.4.0",
        }
    }
}

/// A spec is the one description of a command.
pub struct Spec {
    pub name: &'static CStr,
    pub summary: &'static CStr,
    pub complexity: &'static CStr,
    pub since: Version,
    pub effect: Effect,
    pub keys: Keys,
    /// The arity counts the command's name too. A negative one means "at least this many".
    pub arity: i32,
    pub params: &'static [Param],
    /// `RL.HELP` shows this list of the reply's fields.
    pub reply: &'static str,
    /// The example has calls on an empty server, each with its reply as `redis-cli --json` prints it.
    pub example: &'static [(&'static str, &'static str)],
}

/// A command's effect says what it does to the data, which decides its flags and its ACL categories.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Effect {
    Reads,
    /// The command can grant something new, so the server refuses it when it is out of memory.
    Grants,
    GrantsOrWaits,
    /// The command ends what was granted, so it works when the server is out of memory.
    Finishes,
    /// The command is an operator's write. It is in none of the categories that an application's user has.
    Administers,
    /// The command lets an operator look across keys, and has the categories of `Administers`.
    Inspects,
    /// The command touches no data.
    Explains,
    /// The command uses its key only to find a node. Neither a write nor a read, it stays on the primary, and
    /// works when the server is full or paused.
    AddressesNode,
    /// As `AddressesNode`, but the command can block.
    Listens,
}

/// `Keys` says which of a command's arguments are keys.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Keys {
    None,
    First,
    /// The keys are arguments 1, 3, 5 and so on, but not the last, which can hold options.
    EveryOther,
    /// The keys are arguments 1, 2, 4, 6 and so on.
    FirstThenEveryOther,
}

/// The shape says what sort of value a parameter takes, or which parameters it is made of.
#[derive(Clone, Copy)]
pub enum Shape {
    /// A key comes with the index of its key specification.
    Key(i32),
    Text,
    Integer,
    Flag,
    OneOf(&'static [Param]),
    Block(&'static [Param]),
}

/// A parameter describes one argument of a command, or one group of arguments.
#[derive(Clone, Copy)]
pub struct Param {
    pub name: &'static CStr,
    pub shape: Shape,
    pub keyword: Option<&'static CStr>,
    pub optional: bool,
    pub repeats: bool,
    /// Only an option that came after its command has a version of its own.
    pub since: Option<Version>,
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

    pub const fn since(self, version: Version) -> Self {
        Self { since: Some(version), ..self }
    }

    pub const fn repeated(self) -> Self {
        Self { repeats: true, ..self }
    }
}
