//! A time that is fixed, or drawn afresh for each message.

use std::str::FromStr;

/// Milliseconds, with both ends included.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    pub min: u32,
    pub max: u32,
}

impl Span {
    #[inline]
    pub(crate) fn draw(self, rng: &mut fastrand::Rng) -> u32 {
        rng.u32(self.min..=self.max)
    }
}

impl FromStr for Span {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (min, max) = text.split_once("..").unwrap_or((text, text));
        match (min.parse(), max.parse()) {
            (Ok(min), Ok(max)) if min <= max => Ok(Self { min, max }),
            _ => Err("expected milliseconds such as 500, or a rising range such as 100..2000"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_span_is_a_number_or_a_rising_range() {
        assert_eq!("0".parse(), Ok(Span { min: 0, max: 0 }));
        assert_eq!("5..70".parse(), Ok(Span { min: 5, max: 70 }));
        for text in ["", "..", "5..", "..5", "7..5", "-1", "1.5", "1..2..3", "4294967296"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }
}
