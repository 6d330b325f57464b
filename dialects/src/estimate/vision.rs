//! What an image costs.

/// The size taken for an image that the request only points to.
const UNKNOWN_SIZE: (u32, u32) = (1024, 768);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Vision {
    /// Shrunk to fit 2048 px and to a short side of 768 px, then cut into tiles of 512 px.
    Tiles {
        base: u16,
        tile: u16,
    },
    /// Shrunk to fit `edge` px and `most` squares of `side` px, each of which costs `percent` of a token.
    Patches {
        side: u8,
        edge: u16,
        most: u16,
        percent: u16,
    },
    /// Gemini 2.0: the whole image and, above 384 px, crops of two thirds of its short side, at 258 tokens each.
    Crops,
    Flat(u16),
}

impl Vision {
    pub const TYPICAL: Vision = Vision::Patches { side: 28, edge: 2048, most: 2048, percent: 100 };
    pub const PIXTRAL: Vision = Vision::Patches { side: 28, edge: 1540, most: 3025, percent: 105 };

    pub fn tokens(self, size: Option<(u32, u32)>, low_detail: bool) -> f64 {
        let (width, height) = size.unwrap_or(UNKNOWN_SIZE);
        let (long, short) = (f64::from(width.max(height).max(1)), f64::from(width.min(height).max(1)));
        let squares = |scale: f64, side: f64| {
            let along = |length: f64| ((length * scale.min(1.0)).round() / side).ceil().max(1.0);
            along(long) * along(short)
        };
        match self {
            Vision::Tiles { base, .. } if low_detail => base.into(),
            Vision::Tiles { base, tile } => {
                f64::from(base) + f64::from(tile) * squares((2048.0 / long).min(768.0 / short), 512.0)
            }
            Vision::Patches { side, edge, most, percent } => {
                squares(f64::from(edge) / long, side.into()).min(most.into()) * f64::from(percent) / 100.0
            }
            Vision::Crops if long <= 384.0 => 258.0,
            Vision::Crops => 258.0 * (1.0 + squares(3072.0 / long, (short / 1.5).clamp(256.0, 768.0))),
            Vision::Flat(tokens) => tokens.into(),
        }
    }
}
