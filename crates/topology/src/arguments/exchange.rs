//! The arguments of exchanges. The texts are those of the RabbitMQ plugins that brought each type.

use leveret_message::TableRef;
use leveret_queue::{Filter, MAX_KEYS};

use super::{
    CACHE_PERSISTENCE, CACHE_SIZE, CACHE_TTL, check_exchange_name, check_same, filter, number,
    show, string,
};
use crate::routing::spread::Subject;
use crate::{ExchangeKind, ExchangeSpec, Name, QueueId, Refusal, RefusalKind, Resource};

const ALTERNATE: &str = "alternate-exchange";
const DELAYED_TYPE: &str = "x-delayed-type";
const HASH_HEADER: &str = "hash-header";
const HASH_PROPERTY: &str = "hash-property";

fn refuse<T>(text: impl std::fmt::Display) -> Result<T, Refusal> {
    Err(RefusalKind::PreconditionFailed.because(text))
}

pub(crate) fn alternate(settings: TableRef<'_>) -> Option<Name> {
    str::from_utf8(string(settings, ALTERNATE)?).ok().map(Name::from)
}

impl ExchangeSpec {
    pub(crate) fn check(&self, exchange: Resource<'_>) -> Result<(), Refusal> {
        let arguments = self.arguments.view();
        check_exchange_name(exchange, arguments, ALTERNATE)?;
        match self.routes_as()? {
            ExchangeKind::ConsistentHash => {
                check_exchange_name(exchange, arguments, HASH_HEADER)?;
                self.hash_subject().map(drop)
            }
            ExchangeKind::Deduplication => check_cache(arguments),
            _ => Ok(()),
        }
    }

    pub(crate) fn check_equivalent(
        &self,
        exchange: Resource<'_>,
        current: &Self,
    ) -> Result<(), Refusal> {
        let [received, current] = [self, current].map(|spec| spec.arguments.view().get(ALTERNATE));
        check_same(exchange, ALTERNATE, received, current)
    }

    /// Its type, or for a delayed exchange the one that its argument names.
    pub fn routes_as(&self) -> Result<ExchangeKind, Refusal> {
        if self.kind != ExchangeKind::Delayed {
            return Ok(self.kind);
        }
        let Some(name) = string(self.arguments.view(), DELAYED_TYPE) else {
            return refuse("Invalid argument, 'x-delayed-type' must be an existing exchange type");
        };
        match ExchangeKind::parse(&String::from_utf8_lossy(name))? {
            ExchangeKind::Delayed => {
                refuse("Invalid argument, 'x-delayed-message' can't be used for 'x-delayed-type'")
            }
            kind => Ok(kind),
        }
    }

    /// Whether queues keep messages or keys for it, under an id.
    pub(crate) fn needs_id(&self) -> bool {
        matches!(self.kind, ExchangeKind::Delayed | ExchangeKind::Deduplication)
    }

    pub(crate) fn filter(&self, id: QueueId) -> Option<Filter> {
        (self.routes_as() == Ok(ExchangeKind::Deduplication))
            .then(|| filter(id, self.arguments.view()))
    }

    pub(crate) fn hash_subject(&self) -> Result<Subject, Refusal> {
        let arguments = self.arguments.view();
        match (string(arguments, HASH_HEADER), arguments.get(HASH_PROPERTY).map(show).as_deref()) {
            (None, None) => Ok(Subject::RoutingKey),
            (Some(header), None) => Ok(Subject::Header(header.into())),
            (None, Some("correlation_id")) => Ok(Subject::CorrelationId),
            (None, Some("message_id")) => Ok(Subject::MessageId),
            (None, Some("timestamp")) => Ok(Subject::Timestamp),
            (None, Some(other)) => refuse(format_args!("Unsupported property: {other}")),
            (Some(_), Some(_)) => refuse("hash-header and hash-property are mutually exclusive"),
        }
    }
}

fn check_cache(arguments: TableRef<'_>) -> Result<(), Refusal> {
    match number(arguments, CACHE_SIZE) {
        None | Some(0) => {
            return refuse(
                "Missing or invalid argument, 'x-cache-size' must be an integer greater than 0",
            );
        }
        Some(size) if size > MAX_KEYS.into() => {
            return refuse(format_args!(
                "Invalid argument, 'x-cache-size' must be at most {MAX_KEYS}"
            ));
        }
        Some(_) => {}
    }
    if arguments.get(CACHE_TTL).is_some() && number(arguments, CACHE_TTL).is_none_or(|ttl| ttl == 0)
    {
        return refuse("Invalid argument, 'x-cache-ttl' must be an integer greater than 0");
    }
    match arguments.get(CACHE_PERSISTENCE).map(show).as_deref() {
        None | Some("disk" | "memory") => Ok(()),
        Some(_) => {
            refuse("Invalid argument, 'x-cache-persistence' must be either 'disk' or 'memory'")
        }
    }
}
