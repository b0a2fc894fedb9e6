//! From a connection to a handler: finding the route, logging in, and reading the body.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD as BASE64;
use bytes::Bytes;
use http_body_util::{BodyExt, Full, LengthLimitError, Limited};
use hyper::body::{Body, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper::{HeaderMap, Method, Request, StatusCode};
use hyper_util::rt::{TokioIo, TokioTimer};
use leveret_broker::{Origin, Principal, User, Way};
use tokio::io::{AsyncRead, AsyncWrite};

use crate::call::{Call, Query};
use crate::fault::{Answer, Fault, Reply, empty};
use crate::{Management, origins};

const BASIC: Way = Way { protocol: "http", mechanism: "Basic" };
const MAX_HEAD: usize = 64 << 10;
/// For all but messages and definitions.
const MAX_SMALL_BODY: usize = 1 << 20;
const BODY_TIMEOUT: Duration = Duration::from_secs(120);

/// How a connection came in.
#[derive(Clone, Debug)]
pub enum Door {
    Api(Origin),
    /// The control socket, which only the node's owner can open.
    Control,
    Metrics,
}

impl Management {
    pub async fn serve(self: Arc<Self>, stream: impl AsyncRead + AsyncWrite + Unpin, door: Door) {
        let service = service_fn(|request| {
            // A task of its own, so that a client that hangs up cannot leave a move half done.
            let reply = tokio::spawn(self.clone().reply(request, door.clone()));
            async {
                Ok::<_, Infallible>(
                    reply
                        .await
                        .unwrap_or_else(|_| empty(StatusCode::SERVICE_UNAVAILABLE))
                        .map(Full::new),
                )
            }
        });
        let mut builder = http1::Builder::new();
        builder
            .timer(TokioTimer::new())
            .header_read_timeout(self.options.header_timeout)
            .max_buf_size(MAX_HEAD);
        if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
            tracing::debug!("an HTTP connection ended: {error}");
        }
    }

    async fn reply(self: Arc<Self>, request: Request<Incoming>, door: Door) -> Reply {
        let (head, body) = request.into_parts();
        let answer = match door {
            Door::Metrics => self.scrape(&head).await,
            _ => self.clone().answer(&head, body, &door).await,
        };
        let mut reply = answer.unwrap_or_else(Fault::into_reply);
        let (headers, fixed) = (reply.headers_mut(), HeaderValue::from_static);
        headers.insert(header::X_CONTENT_TYPE_OPTIONS, fixed("nosniff"));
        headers.insert(header::CACHE_CONTROL, fixed("no-store"));
        let policy = "default-src 'none'; style-src 'unsafe-inline'; frame-ancestors 'none'";
        headers.insert(header::CONTENT_SECURITY_POLICY, fixed(policy));
        if let Door::Api(_) = door {
            self.options.add_cors_headers(&head, headers);
        }
        reply
    }

    async fn answer(self: Arc<Self>, head: &Parts, body: Incoming, door: &Door) -> Answer {
        let prefix = if let Door::Api(_) = door { &*self.options.path_prefix } else { "" };
        let path = head.uri.path().strip_prefix(prefix).and_then(|path| path.strip_prefix("/api"));
        if head.method == Method::OPTIONS {
            return Ok(empty(StatusCode::NO_CONTENT));
        }
        let (route, parameters) =
            self.router.find(&head.method, path.ok_or_else(Fault::not_found)?)?;
        self.options.check_origin(head)?;
        let user = match door {
            _ if route.role.is_open() => None,
            Door::Api(origin) => Some(self.log_in(&head.headers, origin)?),
            _ => Some(User::owner()),
        };
        let (query, headers) = (Query::parse(head.uri.query()), head.headers.clone());
        let (bytes, json) = Default::default();
        let mut call = Call { api: self.clone(), user, parameters, query, headers, bytes, json };
        route.role.check(&call, &head.method)?;
        let is_large = route.takes_large_body()
            && body.size_hint().exact().is_none_or(|len| len > MAX_SMALL_BODY as u64);
        let must_queue = is_large && !matches!(door, Door::Control);
        let _permit = if must_queue { self.large_bodies.acquire().await.ok() } else { None };
        let limit = if is_large { usize::MAX } else { MAX_SMALL_BODY };
        call.bytes = read(body, limit.min(self.options.max_body_size)).await?;
        // Its rights may have gone while the body was on its way.
        call.user = call.user.take().and_then(|user| self.broker.refresh(user));
        route.role.check(&call, &head.method)?;
        (route.handler)(call).await
    }

    fn log_in(&self, headers: &HeaderMap, origin: &Origin) -> Result<User, Fault> {
        let (scheme, encoded) = headers
            .get(header::AUTHORIZATION)
            .and_then(|value| value.to_str().ok()?.split_once(' '))
            .ok_or_else(Fault::no_login)?;
        let decoded =
            BASE64.decode(encoded.trim()).ok().filter(|_| scheme.eq_ignore_ascii_case("basic"));
        let decoded = decoded.ok_or_else(Fault::no_login)?;
        let colon = decoded.iter().position(|&byte| byte == b':').ok_or_else(Fault::no_login)?;
        let user = self
            .broker
            .authenticate(BASIC, origin, &decoded[..colon], &decoded[colon + 1..])
            .map_err(|refusal| {
                tracing::warn!(peer = %origin.peer, "HTTP login refused: {refusal}");
                Fault::new(StatusCode::UNAUTHORIZED, "not_authorized", "Not_Authorized")
            })?;
        let is_confined = self
            .broker
            .settings
            .loopback_users
            .iter()
            .any(|name| *user.principal() == Principal::User(name.as_str().into()));
        if is_confined && !origins::names_this_machine(headers, self.node()) {
            return Err(Fault::forbidden("User can only log in via localhost"));
        }
        Ok(user)
    }
}

async fn read(body: Incoming, limit: usize) -> Result<Bytes, Fault> {
    let too_long = || {
        Fault::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "payload_too_large",
            format_args!("the body is over {limit} bytes long"),
        )
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_long());
    }
    match tokio::time::timeout(BODY_TIMEOUT, Limited::new(body, limit).collect()).await {
        Ok(Ok(whole)) => Ok(whole.to_bytes()),
        Ok(Err(error)) if error.is::<LengthLimitError>() => Err(too_long()),
        Ok(Err(error)) => Err(Fault::bad(error)),
        Err(_) => Err(Fault::new(
            StatusCode::REQUEST_TIMEOUT,
            "request_timeout",
            "the body took too long",
        )),
    }
}
