//! Expands `$(other.key)`, `$(VARIABLE)` and `$(< file)` in values.

use crate::error::Reason;
use crate::files;
use crate::syntax::Setting;

/// Per value. It ends cycles, and bounds both time and the size of the result.
const MAX_SUBSTITUTIONS: usize = 64;

pub(crate) type Environment<'a> = &'a dyn Fn(&str) -> Option<String>;

pub(crate) fn expand(
    setting: &Setting,
    settings: &[Setting],
    environment: Environment,
) -> Result<Setting, Reason> {
    let mut value = written_or_read(setting)?;
    let mut substitutions = 0;
    while let Some((before, name, after)) = first_reference(&value) {
        substitutions += 1;
        if substitutions > MAX_SUBSTITUTIONS {
            return Err(Reason::TooManySubstitutions(MAX_SUBSTITUTIONS));
        }
        let replacement = match settings.iter().find(|other| other.key == name) {
            Some(other) => written_or_read(other)?,
            None => environment(name).ok_or_else(|| undefined(setting, name))?,
        };
        value = format!("{before}{replacement}{after}");
    }
    Ok(Setting { value, ..setting.clone() })
}

fn written_or_read(setting: &Setting) -> Result<String, Reason> {
    let file = setting.value.strip_prefix("$(<").and_then(|rest| rest.strip_suffix(')'));
    let Some(file) = file else { return Ok(setting.value.clone()) };
    let text = files::read_text(&files::beside(&setting.place, file.trim()))?;
    let line = text.strip_suffix('\n').unwrap_or(&text);
    Ok(line.strip_suffix('\r').unwrap_or(line).to_owned())
}

fn first_reference(value: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = value.split_once("$(")?;
    let (name, after) = rest.split_once(')')?;
    Some((before, name.trim(), after))
}

/// What looks like a reference inside a password may be a piece of that password.
fn undefined(setting: &Setting, name: &str) -> Reason {
    let may_be_secret = ["pass", "secret", "token"].iter().any(|word| setting.key.contains(word));
    Reason::Undefined(if may_be_secret { "..." } else { name }.into())
}
