//! Wildcard bindings, and routing keys that each match exactly one of them.
//!
//! A key reads `region.site.kind.device.unit`. The site and device words identify the binding;
//! the others are there for wildcards to match, at the start, in the middle and at the end.

fn words(binding: u32) -> (u32, String, String) {
    (binding % 7, format!("s{:04}", binding / 100), format!("d{:02}", binding % 100))
}

pub fn pattern(binding: u32) -> String {
    let (region, site, device) = words(binding);
    match binding / 3 % 4 {
        0 => format!("*.{site}.*.{device}.*"),
        1 => format!("r{region}.{site}.*.{device}.#"),
        2 => format!("r{region}.{site}.#.{device}.*"),
        _ => format!("#.{site}.*.{device}.#"),
    }
}

/// All keys have the same length.
pub fn key(binding: u32, unit: u32) -> String {
    let (region, site, device) = words(binding);
    format!("r{region}.{site}.k{}.{device}.u{unit:06x}", unit % 10)
}
