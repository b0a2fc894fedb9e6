//! Quantities as people type and read them.

use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};

pub fn parse_bytes(text: &str) -> Result<usize> {
    let digits = text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len());
    let (number, unit) = text.split_at(digits);
    let unit: usize = match unit.trim().to_ascii_lowercase().as_str() {
        "" | "b" => 1,
        "k" | "kib" => 1 << 10,
        "m" | "mib" => 1 << 20,
        "g" | "gib" => 1 << 30,
        _ => bail!("expected a size such as 256, 1KiB or 8MiB"),
    };
    unit.checked_mul(number.parse()?).context("too large")
}

pub fn parse_seconds(text: &str) -> Result<Duration> {
    const YEAR: f64 = 365.0 * 24.0 * 3600.0;
    let seconds: f64 = text.parse().context("expected a number of seconds")?;
    ensure!((0.0..=YEAR).contains(&seconds), "must be between 0 and a year");
    Ok(Duration::from_secs_f64(seconds))
}

pub fn rate(per_second: f64) -> String {
    scaled(per_second, &["/s", "k/s", "M/s"])
}

pub fn seconds(seconds: f64) -> String {
    scaled(seconds * 1e9, &[" ns", " µs", " ms", " s"])
}

pub fn bytes(bytes: f64) -> String {
    scaled(bytes, &[" B", " KB", " MB", " GB"])
}

/// Three significant digits, or all those before the point.
pub fn number(value: f64) -> String {
    let decimals = [99.95, 9.995].iter().filter(|&&limit| value.abs() < limit).count();
    if value == 0.0 { "0".into() } else { format!("{value:.decimals$}") }
}

/// Each of `units` is a thousand times the one before.
fn scaled(value: f64, units: &[&str]) -> String {
    match units {
        [_, larger @ ..] if value.abs() >= 999.5 && !larger.is_empty() => {
            scaled(value / 1000.0, larger)
        }
        _ => number(value) + units.first().unwrap_or(&""),
    }
}
