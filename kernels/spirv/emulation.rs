//! Lets a kernel for an Intel GPU run, unchanged, on Intel's CPU OpenCL runtime. `emulation.cl` stands in for the
//! matrix and block builtins and records the first rule that a kernel breaks; this file puts that into words.

use super::chips::Xe;
use crate::problem::Target;

/// The options that a wrapped program must be built with. Optimising a tile takes far longer than running it.
pub const OPTIONS: &str = "-cl-std=CL3.0 -cl-opt-disable";

/// The kernel, in every wrapped program, that copies the record to its one `__global uint*` argument and clears it.
/// It runs as one work-item.
pub const REPORT: &str = "emulation_report";

/// How many words [`REPORT`] writes: the rule, counted from 1 or 0 for none, and the offending value.
pub const REPORT_WORDS: usize = 2;

/// Each rule's name in `emulation.cl`, and what to say when it is broken, with `{}` for the offending value.
const RULES: &[(&str, &str)] = &[
    ("CONVERGENCE", "a sub-group must reach a matrix or block operation together, but {} of its work-items diverged"),
    ("SUB_GROUP_SIZE", "the sub-group size of a matrix or 2D block operation must be the chip's smallest, not {}"),
    ("FULL_SUB_GROUP", "a matrix or block operation needs a full sub-group, not a partial one of {}"),
    ("UNIFORM_BASE", "a 2D block's base address must be uniform in the sub-group, but differs in lane {}"),
    ("UNIFORM_COORDINATE", "a 2D block's coordinate must be uniform in the sub-group, but differs in lane {}"),
    ("UNIFORM_WIDTH", "a 2D block's width must be uniform in the sub-group, but differs in lane {}"),
    ("UNIFORM_HEIGHT", "a 2D block's height must be uniform in the sub-group, but differs in lane {}"),
    ("UNIFORM_PITCH", "a 2D block's pitch must be uniform in the sub-group, but differs in lane {}"),
    ("BASE_ALIGNMENT", "a 2D block's base address must be aligned to 64 bytes, but is off by {}"),
    ("WIDTH_RANGE", "a 2D block's width must be from 64 to 2^24 - 1 bytes, not {}"),
    ("WIDTH_MULTIPLE", "a 2D block's width must be a multiple of 4 bytes, not {}"),
    ("HEIGHT_RANGE", "a 2D block's height must be from 1 to 2^24 - 1 rows, not {}"),
    ("PITCH_RANGE", "a 2D block's pitch must be from its width to 2^24 - 1 bytes, not {}"),
    ("PITCH_MULTIPLE", "a 2D block's pitch must be a multiple of 16 bytes, not {}"),
    ("X_ALIGNMENT", "a 2D block's x coordinate must fall on a 4-byte boundary, not on element {}"),
    ("TRANSFORM_HEIGHT", "on this chip a transforming 2D block read needs an even height, not {}"),
    ("PRIVATE_ALIGNMENT", "a 2D block's private array must be aligned to its elements, but is off by {}"),
    ("UNIFORM_LOCAL_POINTER", "a local block read's pointer must be uniform in the sub-group, but differs in lane {}"),
    ("LOCAL_ALIGNMENT", "a local block read's pointer must be aligned to 16 bytes, but is off by {}"),
];

/// For tests: a text of the emulation, and what replaces it in every program from then on.
#[cfg(feature = "probe")]
pub static FAULT: std::sync::OnceLock<[&str; 2]> = std::sync::OnceLock::new();

/// A program for the CPU runtime: the builtins that `target` has, then `text`, which keeps its line numbers.
pub fn wrap(target: Target, text: &str) -> String {
    let chip = Xe::of(target);
    let lanes = chip.and_then(|chip| chip.matrix_lanes).unwrap_or(0);
    let [block_io, tf32, even] =
        chip.map_or([false; 3], |chip| [chip.block_io, chip.tf32, chip.needs_even_transform()]).map(u32::from);
    let rules: String =
        RULES.iter().zip(1..).map(|((name, _), number)| format!("#define XE_RULE_{name} {number}\n")).collect();
    let emulation = include_str!("emulation.cl");
    #[cfg(feature = "probe")]
    let emulation = FAULT.get().map_or(emulation.into(), |[sound, faulty]| emulation.replace(sound, faulty));
    let abilities = format!(
        "#define XE_MATRIX_LANES {lanes}\n#define XE_BLOCK_IO {block_io}\n#define XE_TF32 {tf32}\n\
         #define XE_EVEN_TRANSFORM {even}\n"
    );
    format!("{abilities}{rules}{emulation}#line 1\n{text}")
}

/// The broken rule that the words from [`REPORT`] stand for, if there is one.
pub fn describe(words: &[u32]) -> Option<String> {
    match *words {
        [0, _] => None,
        [rule, value] if rule as usize <= RULES.len() => {
            Some(RULES[rule as usize - 1].1.replace("{}", &value.cast_signed().to_string()))
        }
        _ => Some(format!("the emulation's report is damaged: {words:?}")),
    }
}
