//! Where a broker is and how to log in to it.

use std::fmt;
use std::path::Path;
use std::str::FromStr;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use fluent_uri::pct_enc::{EStr, Encoder};
use rustls::ClientConfig;
use rustls::pki_types::ServerName;

/// An `amqp://` or `amqps://` URI. Neither its `Display` nor its parse errors show the password.
#[derive(Clone)]
pub struct Uri {
    pub(crate) user: String,
    pub(crate) password: String,
    /// `host:port`
    pub(crate) address: String,
    pub(crate) vhost: String,
    pub(crate) tls: Option<(Arc<ClientConfig>, ServerName<'static>)>,
}

/// An unescaped password spills into other parts of the URI, so errors quote no part.
const EXPECTED: &str = "expected a URI like amqp://USER:PASSWORD@HOST:PORT/VHOST, \
                        with characters such as @ / ? # percent-encoded inside its parts";

impl FromStr for Uri {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        Self::parse(text, None)
    }
}

impl Uri {
    /// With `amqps://`, trusts the authorities in `ca_file`, or else the system's.
    pub fn parse(text: &str, ca_file: Option<&Path>) -> Result<Self> {
        let uri = fluent_uri::Uri::parse(text).map_err(|_| anyhow!(EXPECTED))?;
        let (is_tls, usual_port) = match uri.scheme().as_str().to_ascii_lowercase().as_str() {
            "amqp" => (false, 5672),
            "amqps" => (true, 5671),
            _ => bail!(EXPECTED),
        };
        ensure!(is_tls || ca_file.is_none(), "a file of authorities needs an amqps:// URI");
        let authority = uri.authority().context(EXPECTED)?;
        let has_extras = uri.has_query() || uri.has_fragment();
        ensure!(!has_extras && !uri.path().as_str().contains('@'), EXPECTED);

        let (user, password) = match authority.userinfo() {
            None => ("guest".into(), "guest".into()),
            Some(login) => match login.split_once(':') {
                Some((user, password)) => (decode(user)?, decode(password)?),
                None => (decode(login)?, "guest".into()),
            },
        };
        let host = Some(authority.host()).filter(|host| !host.is_empty()).unwrap_or("localhost");
        let port = authority.port_to_u16().map_err(|_| anyhow!(EXPECTED))?.unwrap_or(usual_port);
        let vhost = match uri.path().split_once('/') {
            Some((_, vhost)) if !vhost.is_empty() => decode(vhost)?,
            _ => "/".into(),
        };
        let tls = is_tls.then(|| {
            let name = ServerName::try_from(host.trim_matches(['[', ']']))
                .map_err(|_| anyhow!(EXPECTED))?;
            anyhow::Ok((Arc::new(leveret_net::client_config(ca_file)?), name.to_owned()))
        });
        Ok(Self { user, password, address: format!("{host}:{port}"), vhost, tls: tls.transpose()? })
    }
}

fn decode<E: Encoder>(part: &EStr<E>) -> Result<String> {
    part.decode().to_string().map(String::from).map_err(|_| anyhow!("the URI is not UTF-8"))
}

impl fmt::Display for Uri {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} (user '{}', vhost '{}')", self.address, self.user, self.vhost)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn missing_parts_take_defaults_and_escapes_are_decoded() {
        #[rustfmt::skip]
        let cases = [
            ("amqp://",                      ["guest", "guest", "localhost:5672", "/"]),
            ("amqp://host/",                 ["guest", "guest", "host:5672",      "/"]),
            ("amqp://ann@host:1/%2f",        ["ann",   "guest", "host:1",         "/"]),
            ("amqp://ann:p%40:s@[::1]/shop", ["ann",   "p@:s",  "[::1]:5672",     "shop"]),
        ];
        for (text, expected) in cases {
            let uri: Uri = text.parse().unwrap();
            assert_eq!([uri.user, uri.password, uri.address, uri.vhost], expected, "{text}");
        }
    }

    #[test]
    fn the_password_is_never_shown() {
        let uri: Uri = "amqp://ann:secret@host".parse().unwrap();
        assert!(!uri.to_string().contains("secret"));
        for text in [
            "ann:secret@host",
            "https://ann:secret@host",
            "amqp://ann:secret",
            "amqp://ann:secret@host:99999",
            "amqp://ann:12/secret@host",
            "amqp://ann:12#secret@host",
            "amqp://ann:se@secret@host",
            "amqp://ann:secret%ff@host",
        ] {
            let error = text.parse::<Uri>().err().expect(text);
            assert!(!format!("{error:?}").contains("secret"), "{text}");
        }
    }
}
