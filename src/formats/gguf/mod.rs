//! GGUF: counts, typed metadata, a table of tensors, and their bytes at aligned offsets.

mod read;
mod write;

pub use read::read;
pub use write::write;

use super::Metadata;
use super::stored::{Number, Stored};
use crate::tensor::DType;

pub const MAGIC: &[u8] = b"GGUF";

const ALIGNMENT: &str = "general.alignment";

/// The alignment that `metadata` asks for, unless it is no uint32 above zero.
fn alignment(metadata: &[(String, Metadata)]) -> Option<usize> {
    match metadata.iter().find(|(key, _)| key == ALIGNMENT) {
        None => Some(32),
        Some((_, Metadata::U32(bytes @ 1..))) => Some(*bytes as usize),
        Some(_) => None,
    }
}

/// The types that Tannin lacks: the number, the name, and the values and the bytes of a block.
const OTHERS: [(u32, &str, usize, usize); 14] = [
    (9, "Q8_1", 32, 36),
    (15, "Q8_K", 256, 292),
    (16, "IQ2_XXS", 256, 66),
    (17, "IQ2_XS", 256, 74),
    (18, "IQ3_XXS", 256, 98),
    (19, "IQ1_S", 256, 50),
    (21, "IQ3_S", 256, 110),
    (22, "IQ2_S", 256, 82),
    (29, "IQ1_M", 256, 56),
    (34, "TQ1_0", 256, 54),
    (35, "TQ2_0", 256, 66),
    (39, "MXFP4", 32, 17),
    (40, "NVFP4", 64, 36),
    (41, "Q1_0", 128, 18),
];

/// The number of a type, unless it is far beyond any that is known.
pub fn code(wanted: &Stored) -> Option<u32> {
    (0..256).find(|&code| stored(code) == *wanted)
}

fn stored(code: u32) -> Stored {
    match (code, DType::from_code(code.cast_signed())) {
        (_, Ok(dtype)) if dtype != DType::Bool => Stored::Native(dtype),
        (24, _) => Stored::Converted(Number::I8),
        (25, _) => Stored::Converted(Number::I16),
        (27, _) => Stored::Converted(Number::I64),
        (28, _) => Stored::Converted(Number::F64),
        _ => match OTHERS.into_iter().find(|other| other.0 == code) {
            Some((_, name, values, bytes)) => Stored::Other(name.into(), Some((values, bytes))),
            None => Stored::Other(format!("GGUF type {code}"), None),
        },
    }
}
