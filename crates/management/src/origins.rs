//! Keeping other sites from acting with a browser's login, unless the configuration lets them.

use std::net::IpAddr;

use hyper::header::{self, HeaderMap, HeaderValue};
use hyper::http::request::Parts;
use hyper::http::uri::Authority;
use hyper::{Method, StatusCode};

use crate::Options;
use crate::fault::Fault;

fn header(headers: &HeaderMap, name: header::HeaderName) -> Option<&str> {
    headers.get(name).map(|value| value.to_str().unwrap_or_default())
}

impl Options {
    fn lists(&self, origin: &str) -> bool {
        self.cors_origins.iter().any(|listed| listed == origin)
    }

    pub(crate) fn check_origin(&self, Parts { method, headers, .. }: &Parts) -> Result<(), Fault> {
        let Some(origin) = header(headers, header::ORIGIN).filter(|_| !method.is_safe()) else {
            return Ok(());
        };
        // The second also holds behind a proxy that rewrites the host.
        let is_own = origin.split_once("://").map(|(_, host)| host)
            == header(headers, header::HOST)
            || headers.get("sec-fetch-site").is_some_and(|site| site == "same-origin");
        // Only a form's POST is sent without asking first, and so with cached credentials.
        let was_asked = method != Method::POST
            || header(headers, header::CONTENT_TYPE)
                .is_some_and(|kind| kind.starts_with("application/json"));
        if is_own || self.lists(origin) || self.lists("*") && was_asked {
            return Ok(());
        }
        let reason = "the request's origin is not in management.cors.allow_origins";
        Err(Fault::new(StatusCode::FORBIDDEN, "forbidden", reason))
    }

    pub(crate) fn add_cors_headers(
        &self,
        Parts { method, headers, .. }: &Parts,
        out: &mut HeaderMap,
    ) {
        let fixed = HeaderValue::from_static;
        out.insert(header::VARY, fixed("origin"));
        let Some(origin) = headers.get(header::ORIGIN) else { return };
        if origin != "*" && origin.to_str().is_ok_and(|origin| self.lists(origin)) {
            out.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, origin.clone());
            out.insert(header::ACCESS_CONTROL_ALLOW_CREDENTIALS, fixed("true"));
        } else if self.lists("*") {
            out.insert(header::ACCESS_CONTROL_ALLOW_ORIGIN, fixed("*"));
        } else {
            return;
        }
        if method == Method::OPTIONS {
            out.insert(header::ACCESS_CONTROL_ALLOW_METHODS, fixed("GET, HEAD, POST, PUT, DELETE"));
            out.insert(
                header::ACCESS_CONTROL_ALLOW_HEADERS,
                fixed("authorization, content-type, x-reason"),
            );
            out.insert(header::ACCESS_CONTROL_MAX_AGE, self.cors_max_age.into());
        }
    }
}

/// A site can point its own name at this machine, and then try the well-known password of a user
/// who is confined to it. So such a user must have asked for a name that nobody else controls.
pub(crate) fn names_this_machine(headers: &HeaderMap, node: &str) -> bool {
    let Some(host) = header(headers, header::HOST) else { return true };
    host.parse::<Authority>().is_ok_and(|authority| {
        let host = authority.host().to_ascii_lowercase();
        host.trim_matches(['[', ']']).parse::<IpAddr>().is_ok()
            || host.rsplit('.').next() == Some("localhost")
            || node.split_once('@').is_some_and(|(_, own)| own.eq_ignore_ascii_case(&host))
    })
}
