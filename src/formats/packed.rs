//! Numbers as other programs store them, in a file or in memory.

/// What the bits of a number mean.
#[derive(Debug, Clone, Copy, PartialEq)]
#[expect(missing_docs, reason = "the kinds speak for themselves")]
pub enum NumberKind {
    Float,
    Signed,
    Unsigned,
}

/// How one number is stored.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct NumberFormat {
    /// Its kind.
    pub kind: NumberKind,
    /// Its bytes: 4 or 8, or for an integer also 1 or 2.
    pub size: usize,
    /// Whether its highest byte comes first.
    pub big_endian: bool,
}

impl NumberFormat {
    /// The number that begins `bytes`, or the nearest float64 to it.
    #[inline]
    pub fn decode(self, bytes: &[u8]) -> f64 {
        match self.kind {
            NumberKind::Float if self.size == 4 => f32::from_bits(self.bits(bytes) as u32).into(),
            NumberKind::Float => f64::from_bits(self.bits(bytes)),
            NumberKind::Signed => self.integer(bytes) as i64 as f64,
            NumberKind::Unsigned => self.bits(bytes) as f64,
        }
    }

    /// The integer that begins `bytes`, exactly.
    #[inline]
    pub(super) fn integer(self, bytes: &[u8]) -> i128 {
        let (bits, spare) = (self.bits(bytes), 64 - 8 * self.size);
        match self.kind {
            NumberKind::Signed => ((bits << spare) as i64 >> spare).into(),
            _ => bits.into(),
        }
    }

    #[inline]
    pub(super) fn bits(self, bytes: &[u8]) -> u64 {
        let little: u64 = match self.size {
            1 => bytes[0].into(),
            2 => bytemuck::pod_read_unaligned::<u16>(&bytes[..2]).into(),
            4 => bytemuck::pod_read_unaligned::<u32>(&bytes[..4]).into(),
            _ => bytemuck::pod_read_unaligned::<u64>(&bytes[..8]),
        };
        if self.big_endian { little.swap_bytes() >> (64 - 8 * self.size) } else { little }
    }
}
