//! Finds a setting in the key tables and acts on it.

use rabbitmq_conf::keys::is_known_key;

use crate::draft::Draft;
use crate::error::Reason;
use crate::keys::HONOURED;
use crate::listeners::TLS_PREFIXES;
use crate::syntax::Setting;
use crate::unbuilt::{FIXED, NEVER, NOT_BUILT, UNNEEDED};

/// A key this close to a known one is taken for a slip of the finger.
const TYPO_EDITS: usize = 2;
/// Bounds the cost of comparing an absurdly long key.
const COMPARED_BYTES: usize = 128;

pub(crate) fn apply(setting: &Setting, draft: &mut Draft) -> Result<(), Reason> {
    let segments = as_tls_option(setting).unwrap_or_else(|| setting.segments());
    let is_match = |pattern: &str| matches(pattern, &segments);

    if let Some((_, honour)) = HONOURED.iter().find(|(pattern, _)| is_match(pattern)) {
        if setting.value.starts_with('"') {
            let remark = "double quotes are part of the value; only single quotes enclose one";
            draft.config.notices.push(setting.notice(remark));
        }
        return honour(draft, setting);
    }
    if let Some((_, accepted, feature)) = FIXED.iter().find(|(pattern, ..)| is_match(pattern)) {
        return match accepted.contains(&setting.value.as_str()) {
            true => Ok(()),
            false => Err(Reason::NotBuiltExcept(feature, accepted[0])),
        };
    }
    if let Some(stance) = group_of(NEVER, is_match) {
        return Err(Reason::Never(stance));
    }
    // A family such as `sysmon_handler.**` must not let a misspelt key through.
    let is_real = |pattern: &str| !pattern.ends_with("**") || is_known_key(&setting.key);
    if let Some(mechanism) = group_of(UNNEEDED, |pattern| is_match(pattern) && is_real(pattern)) {
        let remark = format_args!("not needed, because it only tunes {mechanism}");
        draft.config.notices.push(setting.notice(remark));
        return Ok(());
    }
    let (edits, nearest) = nearest_key(&setting.key);
    let is_near_honoured = edits <= TYPO_EDITS && HONOURED.iter().any(|row| row.0 == nearest);
    let is_typo = |pattern: &str| is_near_honoured && !is_real(pattern);
    match group_of(NOT_BUILT, |pattern| is_match(pattern) && !is_typo(pattern)) {
        Some(feature) => Err(Reason::NotBuilt(feature)),
        None => Err(Reason::UnknownKey(nearest)),
    }
}

/// `management.ssl.verify` and its like are looked up as `ssl_options.verify`.
fn as_tls_option(setting: &Setting) -> Option<Vec<String>> {
    let option = TLS_PREFIXES.iter().find_map(|prefix| setting.key.strip_prefix(prefix))?;
    let segments =
        Setting { key: format!("{}{option}", TLS_PREFIXES[0]), ..setting.clone() }.segments();
    patterns().any(|pattern| matches(pattern, &segments)).then_some(segments)
}

fn matches(pattern: &str, segments: &[String]) -> bool {
    let mut segments = segments.iter();
    for part in pattern.split('.') {
        match segments.next() {
            Some(_) if part == "**" => return true,
            Some(segment) if part == "*" || part == segment => {}
            _ => return false,
        }
    }
    segments.next().is_none()
}

fn group_of(
    groups: &[(&'static str, &[&str])],
    test: impl Fn(&str) -> bool,
) -> Option<&'static str> {
    let group = groups.iter().find(|(_, patterns)| patterns.iter().any(|pattern| test(pattern)));
    group.map(|(name, _)| *name)
}

pub(crate) fn patterns() -> impl Iterator<Item = &'static str> {
    let grouped = [UNNEEDED, NEVER, NOT_BUILT]
        .into_iter()
        .flatten()
        .flat_map(|(_, patterns)| *patterns)
        .copied();
    HONOURED.iter().map(|row| row.0).chain(FIXED.iter().map(|row| row.0)).chain(grouped)
}

/// The closest pattern, and how many edits away it is. A family counts only if it is misspelt.
fn nearest_key(key: &str) -> (usize, &'static str) {
    let key = key[..key.floor_char_boundary(COMPARED_BYTES)].to_ascii_lowercase();
    patterns()
        .map(|pattern| (strsim::osa_distance(&key, &filled_in(pattern, &key)), pattern))
        .filter(|&(edits, pattern)| !pattern.ends_with("**") || (1..=TYPO_EDITS).contains(&edits))
        .min_by_key(|&(edits, _)| edits)
        .unwrap_or((usize::MAX, ""))
}

/// The pattern with its wildcards replaced by the key's parts, so that they cost no edits.
fn filled_in(pattern: &str, key: &str) -> String {
    let segments: Vec<&str> = key.split('.').collect();
    let parts = pattern.split('.').enumerate().map(|(index, part)| match part {
        "*" if index < segments.len() => segments[index].to_owned(),
        "**" if index < segments.len() => segments[index..].join("."),
        _ => part.to_owned(),
    });
    parts.collect::<Vec<_>>().join(".")
}
