//! The regular expressions of permissions and policies.

use std::fmt;
use std::sync::Arc;

use fancy_regex::{BytesMode, Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

const MAX_LEN: usize = 8192;
const MAX_COMPILED_BYTES: usize = 2 << 20;
/// Only look-around and back-references backtrack. A match that takes more steps fails.
const MAX_BACKTRACKS: usize = 10_000;

/// Not anchored. One that cannot be compiled matches nothing.
#[derive(Clone, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct Pattern {
    text: Arc<str>,
    /// None if it matches everything.
    regex: Result<Option<Arc<Regex>>, Arc<str>>,
}

impl Pattern {
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// Says what is wrong with it.
    pub fn check(&self) -> Result<(), String> {
        let complain =
            |fault| format!("'{}' is not a valid regular expression: {fault}", self.text);
        self.regex.as_ref().map(drop).map_err(complain)
    }

    pub fn matches(&self, name: &str) -> bool {
        let matches = |regex: &Arc<Regex>| regex.is_match(name.as_bytes()).unwrap_or(false);
        self.regex.as_ref().is_ok_and(|regex| regex.as_ref().is_none_or(matches))
    }
}

impl<T: Into<Arc<str>> + AsRef<str>> From<T> for Pattern {
    fn from(text: T) -> Self {
        let regex = match text.as_ref() {
            "" | ".*" | "^.*" | "^.*$" => Ok(None),
            text if text.len() > MAX_LEN => Err(format!("it is over {MAX_LEN} bytes long")),
            text => RegexBuilder::new(text)
                // Bytes, as in RabbitMQ: Unicode classes are wider, and far larger to compile.
                .bytes_mode(if text.is_ascii() {
                    BytesMode::Ascii
                } else {
                    BytesMode::UnicodeBytes
                })
                .backtrack_limit(MAX_BACKTRACKS)
                .delegate_size_limit(MAX_COMPILED_BYTES)
                .build()
                .map(|regex| Some(Arc::new(regex)))
                .map_err(|error| error.to_string()),
        };
        Self { text: text.into(), regex: regex.map_err(Into::into) }
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> Self {
        pattern.as_str().into()
    }
}

impl fmt::Debug for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn patterns_that_people_write_match_as_in_rabbitmq() {
        let cases = [
            (r"^[\w.-]{1,255}$", "a.b-c", "订单"),
            (r"^(?!amq\.).*", "订单", "amq.topic"),
            (r"^[订单]+\..$", "单订.a", "订.ab"),
            (r"^[^.]+\.\d+$", "订单.17", "a.b.17"),
        ];
        for (text, taken, left) in cases {
            let pattern = Pattern::from(text);
            assert_eq!(pattern.check(), Ok(()));
            assert_eq!([taken, left].map(|name| pattern.matches(name)), [true, false], "{text}");
        }
    }
}
