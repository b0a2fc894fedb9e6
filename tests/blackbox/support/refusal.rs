//! Channel and connection errors, and tables of them.

use super::*;

/// The class and method that a close blames.
pub type Ids = (u16, u16);

pub const NO_METHOD: Ids = (0, 0);
pub const CONNECTION_OPEN: Ids = (10, 40);
pub const EXCHANGE_DECLARE: Ids = (40, 10);
pub const EXCHANGE_DELETE: Ids = (40, 20);
pub const EXCHANGE_BIND: Ids = (40, 30);
pub const EXCHANGE_UNBIND: Ids = (40, 40);
pub const DECLARE: Ids = (50, 10);
pub const BIND: Ids = (50, 20);
pub const PURGE: Ids = (50, 30);
pub const DELETE: Ids = (50, 40);
pub const UNBIND: Ids = (50, 50);
pub const QOS: Ids = (60, 10);
pub const CONSUME: Ids = (60, 20);
pub const PUBLISH: Ids = (60, 40);
pub const GET: Ids = (60, 70);
pub const ACK: Ids = (60, 80);

/// In an expected text, stands for the rest: RabbitMQ dumps Erlang terms there.
pub const ANY: &str = "…";

/// A `channel.close` or `connection.close` from the broker.
#[derive(Clone, Debug, PartialEq)]
pub struct Refusal {
    pub closes_connection: bool,
    pub code: u16,
    pub text: String,
    pub ids: Ids,
}

/// The refusal with that code, whose name goes in front of `text`.
pub fn refusal(code: u16, text: impl AsRef<str>, ids: Ids) -> Refusal {
    let name = match code {
        320 => "CONNECTION_FORCED",
        403 => "ACCESS_REFUSED",
        404 => "NOT_FOUND",
        405 => "RESOURCE_LOCKED",
        406 => "PRECONDITION_FAILED",
        501 => "FRAME_ERROR",
        503 => "COMMAND_INVALID",
        504 => "CHANNEL_ERROR",
        505 => "UNEXPECTED_FRAME",
        530 => "NOT_ALLOWED",
        540 => "NOT_IMPLEMENTED",
        _ => panic!("no name for reply code {code}"),
    };
    let text = format!("{name} - {}", text.as_ref());
    Refusal { closes_connection: !(403..=406).contains(&code), code, text, ids }
}

pub fn login_refusal(mechanism: &str) -> Refusal {
    let text = format!(
        "Login was refused using authentication mechanism {mechanism}. \
         For details see the broker logfile."
    );
    Refusal { closes_connection: true, ..refusal(403, text, NO_METHOD) }
}

pub fn the_queue(name: &str) -> String {
    format!("queue '{name}' in vhost '/'")
}

pub fn the_exchange(name: &str) -> String {
    format!("exchange '{name}' in vhost '/'")
}

pub fn no_queue(name: &str, ids: Ids) -> Refusal {
    refusal(404, format!("no {}", the_queue(name)), ids)
}

pub fn no_exchange(name: &str, ids: Ids) -> Refusal {
    refusal(404, format!("no {}", the_exchange(name)), ids)
}

/// A row for `check_refusals`: a declaration that is refused because of `key`.
pub fn invalid_argument(queue: &str, key: &str, arguments: FieldTable) -> (Vec<u8>, Refusal) {
    let text = format!("invalid arg '{key}' for {}{ANY}", the_queue(queue));
    (frames![durable_with(queue, arguments)], refusal(406, text, DECLARE))
}

impl Refusal {
    pub fn of(class: &AMQPClass) -> Option<Self> {
        let (closes_connection, code, text, ids) = match class {
            AMQPClass::Connection(connection::AMQPMethod::Close(close)) => {
                (true, close.reply_code, &close.reply_text, (close.class_id, close.method_id))
            }
            AMQPClass::Channel(channel::AMQPMethod::Close(close)) => {
                (false, close.reply_code, &close.reply_text, (close.class_id, close.method_id))
            }
            _ => return None,
        };
        Some(Self { closes_connection, code, text: text.to_string(), ids })
    }

    pub fn matches(&self, expected: &Self) -> bool {
        match expected.text.strip_suffix(ANY) {
            Some(start) if self.text.starts_with(start) => {
                *expected == Self { text: expected.text.clone(), ..self.clone() }
            }
            _ => self == expected,
        }
    }
}

impl Broker {
    /// Sends each row's frames on a new connection and reports every refusal that differs.
    #[track_caller]
    pub fn check_refusals(&self, rows: impl IntoIterator<Item = (Vec<u8>, Refusal)>) {
        let mut wrong = String::new();
        for (row, (frames, expected)) in rows.into_iter().enumerate() {
            // Shown if the broker stays silent or drops the connection.
            println!("row {row}: {}", expected.text);
            let mut client = self.connect();
            client.offer(&frames);
            let got = client.refusal();
            if !got.matches(&expected) {
                wrong += &format!("row {row}:\n  expected {expected:?}\n  received {got:?}\n");
            }
            if !got.closes_connection {
                client.reopen();
                client.close();
            }
        }
        assert!(wrong.is_empty(), "{wrong}");
    }
}
