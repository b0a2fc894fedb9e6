//! Splits text into settings and includes, by the grammar of RabbitMQ's parser.
//!
//! The parser of the `rabbitmq-conf` crate does not serve here: it keeps no line numbers,
//! rejects `-` and `\.` in keys, and drops text that follows a closing quote.

use std::path::Path;
use std::sync::Arc;

use crate::error::{Place, Reason, Refusal};

const BLANKS: [char; 2] = [' ', '\t'];
const ESCAPED_DOT: &str = "\\.";

pub(crate) enum Statement {
    Setting(Setting),
    Include { place: Place, pattern: String },
}

#[derive(Clone)]
pub(crate) struct Setting {
    pub place: Place,
    pub key: String,
    pub value: String,
}

impl Setting {
    /// The key's dot-separated parts, in which `\.` is a literal dot.
    pub fn segments(&self) -> Vec<String> {
        let masked = self.key.replace(ESCAPED_DOT, "\0");
        masked.split('.').map(|segment| segment.replace('\0', ".")).collect()
    }

    /// The part of the key that the operator chose, as in `loopback_users.NAME`.
    pub fn name(&self) -> String {
        self.segments().pop().unwrap_or_default()
    }

    pub fn refusal(&self, reason: Reason) -> Refusal {
        Refusal::Setting(self.place.clone(), self.key.clone(), Box::new(reason))
    }

    pub fn notice(&self, remark: impl std::fmt::Display) -> String {
        format!("{}: {}: {remark}", self.place, self.key)
    }
}

pub(crate) fn parse(file: &Path, text: &str) -> Result<Vec<Statement>, Refusal> {
    let text = text.replace("\r\n", "\n");
    let mut place = Place { file: Arc::from(file), line: 1 };
    let mut statements = Vec::new();
    let mut rest = text.as_str();
    while !rest.is_empty() {
        let (statement, after) =
            statement(&place, rest).map_err(|reason| Refusal::Line(place.clone(), reason))?;
        statements.extend(statement);
        place.line += rest[..rest.len() - after.len()].matches('\n').count();
        rest = after;
    }
    Ok(statements)
}

/// Parses what starts on the first line of `text`, and returns the lines after it.
fn statement<'a>(place: &Place, text: &'a str) -> Result<(Option<Statement>, &'a str), Reason> {
    let (line, after) = first_line(text)?;
    if line.is_empty() {
        return Ok((None, after));
    }
    let Some((key, unquoted)) = line.split_once('=') else {
        return match line.split_once(BLANKS) {
            Some(("include", pattern)) => Ok((Some(include(place, pattern)?), after)),
            _ => Err(Reason::expected("`key = value`, `include PATH` or a `#` comment")),
        };
    };
    let key = key.trim_end_matches(BLANKS);
    if !is_key(key) {
        return Err(Reason::expected("a key of letters, digits, `_` and `-`, joined by dots"));
    }
    let unquoted = unquoted.trim_start_matches(BLANKS);
    let (value, after) = match quoted_value(text) {
        Some((value, tail)) => match first_line(tail)? {
            ("", after) => (value, after),
            _ => return Err(Reason::expected("the line to end after the closing quote")),
        },
        None if unquoted.is_empty() => return Err(Reason::expected("a value after `=`")),
        None => (unquoted, after),
    };
    let setting = Setting { place: place.clone(), key: key.into(), value: value.into() };
    Ok((Some(Statement::Setting(setting)), after))
}

/// The first line without its comment and outer blanks, and the lines after it.
fn first_line(text: &str) -> Result<(&str, &str), Reason> {
    let (line, after) = text.split_once('\n').unwrap_or((text, ""));
    // Otherwise a file with CR line endings could pass for one long comment.
    if line.contains('\r') {
        return Err(Reason::expected("lines to end in LF or CRLF, not in CR alone"));
    }
    let code = line.split_once('#').map_or(line, |(code, _comment)| code);
    Ok((code.trim_matches(BLANKS), after))
}

/// A value in single quotes, which has no escapes and may span lines, and the text after it.
fn quoted_value(setting: &str) -> Option<(&str, &str)> {
    let (_key, value) = setting.split_once('=')?;
    value.trim_start_matches(BLANKS).strip_prefix('\'')?.split_once('\'')
}

fn include(place: &Place, pattern: &str) -> Result<Statement, Reason> {
    let pattern = pattern.trim_start_matches(BLANKS);
    if pattern.contains(['"', '\'', '$']) {
        return Err(Reason::expected("a path without quotes or variables after `include`"));
    }
    Ok(Statement::Include { place: place.clone(), pattern: pattern.into() })
}

fn is_key(key: &str) -> bool {
    let is_word_byte = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    let masked = key.replace(ESCAPED_DOT, "_");
    masked.split('.').all(|word| !word.is_empty() && word.bytes().all(is_word_byte))
}
