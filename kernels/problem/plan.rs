//! The plan: every choice that shapes a kernel or its launch, as plain data that prints and parses as one line.
//! A [`Plan`] may leave fields open; a [`Config`] has them all.

use super::placement::MAX_VECTOR;
use std::fmt;

/// The longest plan text that is read.
const MAX_TEXT: usize = 4096;
/// The largest number in a plan. Every real limit is far below; this one keeps the arithmetic from overflowing.
const MAX_NUMBER: u32 = 4096;
/// The limit on `teams`, which multiplies what other fields size. No block has more warps.
const MAX_TEAMS: u32 = 32;
/// The bits of a byte's offset that a swizzle may name. No chip has more shared memory.
const OFFSET_BITS: u32 = 20;

pub(crate) trait Setting: Copy {
    /// What a valid value looks like.
    fn expected() -> String;
    fn read(text: &str) -> Option<Self>;
    fn write(self) -> String;

    /// Whether the value is within its limits. A caller can set a field without parsing it.
    fn is_valid(self) -> bool {
        true
    }
}

impl Setting for u32 {
    fn expected() -> String {
        format!("a whole number up to {MAX_NUMBER}")
    }

    fn read(text: &str) -> Option<Self> {
        text.parse().ok()
    }

    fn is_valid(self) -> bool {
        self <= MAX_NUMBER
    }

    fn write(self) -> String {
        self.to_string()
    }
}

fn numbers(text: &str) -> Option<Vec<u32>> {
    text.split(['x', '×']).map(|number| u32::read(number.trim())).collect()
}

impl<const N: usize> Setting for [u32; N] {
    fn expected() -> String {
        format!("{N} whole numbers from 1 to {MAX_NUMBER}, joined by x")
    }

    fn read(text: &str) -> Option<Self> {
        numbers(text)?.try_into().ok()
    }

    fn is_valid(self) -> bool {
        self.iter().all(|number| (1..=MAX_NUMBER).contains(number))
    }

    fn write(self) -> String {
        self.map(Setting::write).join("x")
    }
}

/// How the bytes of a tile are shuffled in shared memory, so that a column of it covers all banks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Swizzle {
    /// TMA's swizzle, across at most this many bytes of a line.
    Span(u32),
    Xor(Xor),
}

/// XORs `bits` bits of a byte's offset, from bit `base + shift` up, into those from bit `base` up.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Xor {
    pub bits: u32,
    pub base: u32,
    pub shift: u32,
}

impl Swizzle {
    pub const NONE: Self = Self::Span(0);
    pub const WIDEST: Self = Self::Span(128);
}

impl Setting for Swizzle {
    fn expected() -> String {
        format!("0, 32, 64, 128, or BxMxS as in 3x4x3, with B and S at least 1 and B + M + S at most {OFFSET_BITS}")
    }

    fn read(text: &str) -> Option<Self> {
        match numbers(text)?[..] {
            [bytes] => Some(Self::Span(bytes)),
            [bits, base, shift] => Some(Self::Xor(Xor { bits, base, shift })),
            _ => None,
        }
    }

    fn is_valid(self) -> bool {
        match self {
            Self::Span(bytes) => bytes.is_valid(),
            Self::Xor(Xor { bits, base, shift }) => {
                bits.min(shift) > 0 && bits.saturating_add(base).saturating_add(shift) <= OFFSET_BITS
            }
        }
    }

    fn write(self) -> String {
        match self {
            Self::Span(bytes) => bytes.write(),
            Self::Xor(Xor { bits, base, shift }) => [bits, base, shift].write(),
        }
    }
}

impl fmt::Display for Swizzle {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.write())
    }
}

macro_rules! named_values {
    ($type:ty { $($value:expr => $name:literal),* $(,)? }) => {
        impl Setting for $type {
            fn expected() -> String {
                format!("one of {}", [$($name),*].join(", "))
            }

            fn read(text: &str) -> Option<Self> {
                [$(($value, $name)),*].into_iter().find(|&(_, name)| name == text).map(|(value, _)| value)
            }

            fn write(self) -> String {
                [$(($value, $name)),*].into_iter().filter(|&(value, _)| value == self).map(|(_, name)| name).collect()
            }
        }
    };
}

macro_rules! choices {
    ($($(#[$doc:meta])* $type:ident { $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $type {
            /// Every value.
            pub const ALL: &[Self] = &[$(Self::$variant),*];
        }

        named_values!($type { $($type::$variant => $name),* });

        impl fmt::Display for $type {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str(&self.write())
            }
        }
    )*};
}

named_values!(bool { false => "0", true => "1" });

choices! {
    /// How operands reach a stage.
    CopyKind {
        Tma = "tma",
        Async = "async",
        /// Intel's 2D block loads, straight into registers.
        Block = "block",
        /// Through registers.
        Load = "load",
    }
    /// How results reach D.
    StoreKind {
        /// A staged epilogue store: through shared memory and TMA.
        Tma = "tma",
        /// A staged epilogue store: through shared memory, from which threads write whole lines.
        Shared = "shared",
        /// Intel's 2D block stores.
        Block = "block",
        /// Straight from registers.
        Direct = "direct",
    }
    /// Who adds up the partial sums of split-K.
    Fixup {
        /// The last block to finish its part of a tile.
        Last = "last",
        /// A second kernel.
        Pass = "pass",
        /// The blocks themselves, in a cluster reduction.
        Cluster = "cluster",
    }
    /// How an epilogue reduces along rows.
    ReduceKind {
        /// Within the block or cluster that holds the row.
        Tile = "tile",
        /// A second kernel merges the parts, and what depends on the result multiplies again.
        Pass = "pass",
        /// As `Pass`, but a softmax is stored at once and a third kernel rescales it.
        Rescale = "rescale",
    }
    /// The operand that L2 is told to drop first, so that it keeps what is read again.
    Evict {
        None = "none",
        A = "a",
        B = "b",
    }
    /// The register file of a thread on an Intel GPU.
    Grf {
        Normal = "normal",
        /// Twice the registers, for half the threads.
        Large = "large",
    }
    /// Which inputs are first copied, to the layout and the type that the kernel takes.
    Repack {
        None = "none",
        A = "a",
        B = "b",
        Both = "ab",
    }
}

/// The instruction that multiplies. Each has a constant here.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct MmaKind(pub(crate) &'static str);

impl fmt::Display for MmaKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}

impl Repack {
    /// Whether A and B are repacked.
    pub fn inputs(self) -> [bool; 2] {
        [matches!(self, Self::A | Self::Both), matches!(self, Self::B | Self::Both)]
    }
}

macro_rules! fields {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// A complete plan of one kernel. Its M and N are the kernel's: the user's, exchanged if it swaps.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub struct Config {
            $($(#[$doc])* pub $field: $type,)*
        }

        impl From<Config> for Plan {
            fn from(config: Config) -> Self {
                Self { emulate: None, $($field: Some(config.$field),)* }
            }
        }

        plan! {
            /// Whether a product of wide floats is emulated on 8-bit integers. If so, the other fields are about the
            /// kernel that multiplies those. A plan that fixes other fields and not this one is native.
            emulate: bool,
            $($(#[$doc])* $field: $type,)*
        }
    };
}

macro_rules! plan {
    ($($(#[$doc:meta])* $field:ident: $type:ty,)*) => {
        /// The choices that shape a kernel, such as its instruction, tile and pipeline depth.
        ///
        /// It prints and parses as one line. The planner completes the fields that are left out; the default plan
        /// leaves out all of them. `docs/plans.md` describes each field. Its M and N are the kernel's: yours, exchanged
        /// if it swaps. Later versions will add fields, so end a literal with `..Plan::default()`.
        ///
        /// ```
        /// use anygemm::Plan;
        ///
        /// let plan: Plan = "stages=4, tile=128x256x64".parse()?;
        /// assert_eq!(plan, Plan { tile: Some([128, 256, 64]), stages: Some(4), ..Plan::default() });
        /// assert_eq!(plan.to_string(), "tile=128x256x64,stages=4");
        /// # Ok::<(), anygemm::Error>(())
        /// ```
        #[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
        pub struct Plan {
            $($(#[$doc])* pub $field: Option<$type>,)*
        }

        impl Plan {
            /// Takes from `other` the fields that it leaves open.
            #[must_use]
            pub fn completed_by(self, other: Self) -> Self {
                Self { $($field: self.$field.or(other.$field),)* }
            }

            /// The fields that it fixes and `other` does not fix alike.
            #[must_use]
            pub fn changed_from(self, other: Self) -> Self {
                Self { $($field: self.$field.filter(|_| self.$field != other.$field),)* }
            }

            /// The fields whose names `keep` accepts.
            #[must_use]
            pub fn only(self, mut keep: impl FnMut(&'static str) -> bool) -> Self {
                Self { $($field: self.$field.filter(|_| keep(stringify!($field))),)* }
            }

            /// Whether it fixes the field of that name.
            pub fn fixes(self, name: &str) -> bool {
                self.only(|field| field == name) != Self::default()
            }

            /// The first field that it fixes and `other` does not fix alike.
            #[doc(hidden)]
            pub fn first_field_not_in(self, other: Self) -> Option<Self> {
                let mut is_first = true;
                Some(self.changed_from(other).only(|_| std::mem::take(&mut is_first))).filter(|_| !is_first)
            }

            /// Why a field's value is beyond its limits, if one is.
            #[doc(hidden)]
            pub fn check(self) -> Result<(), String> {
                $(if let Some(value) = self.$field.filter(|&value| !Setting::is_valid(value)) {
                    return Err(refusal::<$type>(stringify!($field), value.write()));
                })*
                match self.teams {
                    Some(teams) if teams > MAX_TEAMS => Err(format!("the plan has teams={teams}, but the most is {MAX_TEAMS}")),
                    _ => Ok(()),
                }
            }

            fn set(&mut self, field: &str, text: &str) -> Result<(), String> {
                match field {
                    $(stringify!($field) => set(&mut self.$field, field, text),)*
                    _ => Err(format!("a plan has no field {field:?}: choose from {}", [$(stringify!($field)),*].join(", "))),
                }
            }
        }

        impl fmt::Display for Plan {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                let fields = [$(self.$field.map(|value| format!("{}={}", stringify!($field), value.write()))),*];
                f.pad(&fields.into_iter().flatten().collect::<Vec<_>>().join(","))
            }
        }
    };
}

fields! {
    /// The instruction that multiplies.
    mma: MmaKind,
    /// M, N and K of what one block multiplies in one step.
    tile: [u32; 3],
    /// The warps that share a tile, along M and N.
    warps: [u32; 2],
    /// The teams of a block. A *team* is the warps that share one tile. With TMA, several teams ping-pong.
    teams: u32,
    /// How operands reach a stage.
    copy: CopyKind,
    /// How many steps' operands are on chip or on their way.
    stages: u32,
    /// The blocks that share their loads, along M and N.
    cluster: [u32; 2],
    /// The height, in clusters, of the bands in which tiles are visited.
    raster: u32,
    /// Whether a block loops over tiles, in a grid that fits on the chip.
    persistent: bool,
    /// How a tile is shuffled in shared memory.
    swizzle: Swizzle,
    /// The unused bytes after each line of a tile that is not swizzled.
    pad: u32,
    /// The most bytes that a thread moves to or from global memory at once.
    vector: u32,
    /// Whether neighbouring threads copy neighbouring vectors of a line, and not neighbouring lines.
    coalesce: bool,
    /// How results reach D.
    store: StoreKind,
    /// Deferred stores: whether a tile's last results wait in registers, to be stored during the next tile's K loop.
    defer: bool,
    /// Split-K: how many blocks share one tile's K.
    split: u32,
    /// Who adds up the partial sums of split-K.
    fixup: Fixup,
    /// Stream-K: the blocks, or clusters, of a wave, if only the tiles of the last wave are split; else 0.
    stream: u32,
    /// How an epilogue reduces along rows.
    reduce: ReduceKind,
    /// Whether the kernel computes Dᵀ = Bᵀ·Aᵀ.
    swap: bool,
    /// Which operands are first copied to the form that the kernel takes.
    repack: Repack,
    /// Programmatic dependent launch: whether a kernel may start its set-up while the one before it still runs.
    overlap: bool,
    /// The operand that L2 is told to drop first.
    evict: Evict,
    /// The register file of a thread on an Intel GPU.
    grf: Grf,
}

impl Config {
    /// The most bytes that stay together and aligned in its tiles, and so that one access may move.
    pub fn grain(&self) -> u32 {
        let kept = if let Swizzle::Xor(xor) = self.swizzle { 1 << xor.base } else { 0 };
        1 << (kept | self.pad | MAX_VECTOR).trailing_zeros()
    }
}

fn refusal<T: Setting>(field: &str, value: impl fmt::Display) -> String {
    format!("the plan has {field}={value}, but {field} is {}", T::expected())
}

fn set<T: Setting>(slot: &mut Option<T>, field: &str, text: &str) -> Result<(), String> {
    let shown = text.escape_debug();
    let value = T::read(text).ok_or_else(|| refusal::<T>(field, &shown))?;
    match slot.replace(value) {
        Some(first) => Err(format!("the plan sets {field} twice, to {} and {shown}: keep one", first.write())),
        None => Ok(()),
    }
}

impl Plan {
    pub(crate) fn read(text: &str) -> Result<Self, String> {
        if text.len() > MAX_TEXT {
            return Err(format!("the plan has {} bytes, but at most {MAX_TEXT} are read", text.len()));
        }
        let mut plan = Self::default();
        for part in text.to_ascii_lowercase().split(',').map(str::trim).filter(|part| !part.is_empty()) {
            let (field, value) = part
                .split_once('=')
                .ok_or_else(|| format!("the plan has {part:?}: write FIELD=VALUE, as in stages=4"))?;
            plan.set(field.trim(), value.trim())?;
        }
        plan.check().map(|()| plan)
    }
}

impl fmt::Debug for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plan({self})")
    }
}
