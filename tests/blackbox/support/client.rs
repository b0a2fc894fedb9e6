//! A blocking client that shows every frame, for what a client library hides or will not send.

use std::collections::VecDeque;
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::net::TcpStream;

use amq_protocol::protocol::parse_class;

use super::*;

/// Where and how to connect.
#[derive(Clone)]
pub struct Login {
    pub address: String,
    pub mechanism: &'static str,
    pub response: Vec<u8>,
    pub vhost: &'static str,
    pub capabilities: FieldTable,
    /// `None` takes the broker's limits and no heartbeats.
    pub tune: Option<connection::TuneOk>,
}

impl Login {
    pub fn guest(address: &str) -> Self {
        Self {
            address: address.to_owned(),
            mechanism: "PLAIN",
            response: b"\0guest\0guest".to_vec(),
            vhost: "/",
            capabilities: table! {
                "authentication_failure_close" => true,
                "connection.blocked" => true,
                "consumer_cancel_notify" => true,
            },
            tune: None,
        }
    }

    pub fn using(self, mechanism: &'static str, response: impl AsRef<[u8]>) -> Self {
        Self { mechanism, response: response.as_ref().to_vec(), ..self }
    }

    pub fn tuned(self, channel_max: u16, frame_max: u32, heartbeat: u16) -> Self {
        Self { tune: Some(connection::TuneOk { channel_max, frame_max, heartbeat }), ..self }
    }

    /// Sends nothing.
    pub fn dial(&self) -> Client {
        let socket = TcpStream::connect(&self.address).unwrap();
        socket.set_nodelay(true).unwrap();
        socket.set_read_timeout(Some(DEADLINE)).unwrap();
        socket.set_write_timeout(Some(DEADLINE)).unwrap();
        Client {
            socket: BufReader::new(socket),
            frame_max: FRAME_MAX,
            pushed: VecDeque::new(),
            confirming: false,
        }
    }

    /// Stops after `connection.start`.
    pub fn greet(&self) -> (Client, connection::Start) {
        let mut client = self.dial();
        client.send(PROTOCOL_HEADER.to_vec());
        let start = client.expect();
        (client, start)
    }

    /// Stops after `connection.start-ok`.
    pub fn authenticate(&self) -> Client {
        let (mut client, _) = self.greet();
        client.send(connection::StartOk {
            client_properties: table! { "capabilities" => self.capabilities.clone() },
            mechanism: self.mechanism.into(),
            response: self.response.clone().into(),
            locale: "en_US".into(),
        });
        client
    }

    /// Stops after `connection.tune-ok`.
    pub fn negotiate(&self) -> Client {
        let mut client = self.authenticate();
        let connection::Tune { channel_max, frame_max, .. } = client.expect();
        let offered = connection::TuneOk { channel_max, frame_max, heartbeat: 0 };
        let tune = self.tune.clone().unwrap_or(offered);
        client.frame_max = tune.frame_max as usize;
        client.send(tune);
        client
    }

    /// Stops after `connection.open`.
    pub fn open(&self) -> Client {
        let mut client = self.negotiate();
        client.offer(&connection::Open { virtual_host: self.vhost.into() }.bytes());
        client
    }

    /// A connection with channel 1 open.
    pub fn connect(&self) -> Client {
        let mut client = self.open();
        client.expect::<connection::OpenOk>();
        client.call(OPEN);
        client
    }
}

/// A method from the broker, with its content if it has any.
#[derive(Debug)]
pub struct Incoming {
    pub channel: u16,
    pub method: AMQPClass,
    pub properties: BasicProperties,
    pub body: Vec<u8>,
}

impl Incoming {
    pub fn is<M: Method>(&self) -> bool {
        M::from_class(&self.method).is_some()
    }

    #[track_caller]
    pub fn method<M: Method>(&self) -> M {
        let Some(method) = M::from_class(&self.method) else {
            panic!("expected {}, received {:?}", std::any::type_name::<M>(), self.method)
        };
        method
    }

    pub fn text(&self) -> String {
        String::from_utf8(self.body.clone()).unwrap()
    }

    pub fn header(&self, name: &str) -> Option<AMQPValue> {
        self.properties.headers().as_ref()?.inner().get(name).cloned()
    }

    /// The exchange and the routing key.
    pub fn route(&self) -> [String; 2] {
        if let Some(ok) = basic::GetOk::from_class(&self.method) {
            return [ok.exchange.to_string(), ok.routing_key.to_string()];
        }
        let deliver: basic::Deliver = self.method();
        [deliver.exchange.to_string(), deliver.routing_key.to_string()]
    }

    /// The delivery tag and the redelivered flag.
    pub fn delivery(&self) -> (u64, bool) {
        if let Some(ok) = basic::GetOk::from_class(&self.method) {
            return (ok.delivery_tag, ok.redelivered);
        }
        let deliver: basic::Deliver = self.method();
        (deliver.delivery_tag, deliver.redelivered)
    }

    /// The body, with a `*` behind it if the message is marked redelivered.
    pub fn label(&self) -> String {
        self.text() + if self.delivery().1 { "*" } else { "" }
    }
}

/// Keeps the publishes of `confirmed` out of the way of the channels that a test looks at.
const CONFIRM_CHANNEL: u16 = 99;

pub struct Client {
    pub socket: BufReader<TcpStream>,
    frame_max: usize,
    /// Deliveries and cancellations that arrived while a reply was awaited.
    pushed: VecDeque<Incoming>,
    confirming: bool,
}

/// False if the broker has closed the connection.
#[track_caller]
fn still_open(result: io::Result<()>) -> bool {
    let kind = result.as_ref().err().map(io::Error::kind);
    let timed_out = matches!(kind, Some(ErrorKind::WouldBlock | ErrorKind::TimedOut));
    assert!(!timed_out, "the broker kept us waiting for {DEADLINE:?}");
    result.is_ok()
}

impl Client {
    /// Writes to a broker that may hang up meanwhile, and tells whether it took everything.
    pub fn offer(&mut self, bytes: &[u8]) -> bool {
        still_open(self.socket.get_mut().write_all(bytes))
    }

    #[track_caller]
    pub fn send(&mut self, frames: impl Wire) {
        assert!(self.offer(&frames.bytes()), "the broker closed the connection");
    }

    /// The next frame's type, channel and payload, or `None` at the end of the connection.
    pub fn frame(&mut self) -> Option<(u8, u16, Vec<u8>)> {
        let mut start = [0; 7];
        still_open(self.socket.read_exact(&mut start)).then_some(())?;
        let [kind, high, low, size @ ..] = start;
        let size = u32::from_be_bytes(size) as usize;
        assert!(size + 8 <= self.frame_max.max(4096), "a frame of {size} bytes exceeds frame_max");
        let mut payload = vec![0; size + 1];
        still_open(self.socket.read_exact(&mut payload)).then_some(())?;
        assert_eq!(payload.pop(), Some(FRAME_END));
        Some((kind, u16::from_be_bytes([high, low]), payload))
    }

    fn payload(&mut self, kind: u8, channel: Option<u16>) -> Option<(u16, Vec<u8>)> {
        let frame = std::iter::from_fn(|| self.frame()).find(|frame| frame.0 != HEARTBEAT)?;
        assert_eq!((frame.0, frame.1), (kind, channel.unwrap_or(frame.1)), "frame out of order");
        Some((frame.1, frame.2))
    }

    /// The next method of any kind, or `None` at the end of the connection.
    pub fn receive(&mut self) -> Option<Incoming> {
        let (channel, payload) = self.payload(METHOD, None)?;
        let (rest, method) = parse_class(&payload[..]).unwrap();
        assert!(rest.is_empty(), "bytes left over after {method:?}");
        let mut next = Incoming { channel, method, properties: Default::default(), body: vec![] };
        if next.is::<basic::Deliver>() || next.is::<basic::GetOk>() || next.is::<basic::Return>() {
            let (_, header) = self.payload(HEADER, Some(channel))?;
            assert_eq!(header[..4], [0, 60, 0, 0]);
            let size = u64::from_be_bytes(header[4..12].try_into().unwrap()) as usize;
            next.properties = basic::parse_properties(&header[12..]).unwrap().1;
            while next.body.len() < size {
                next.body.extend_from_slice(&self.payload(BODY, Some(channel))?.1);
            }
            assert_eq!(next.body.len(), size);
        }
        Some(next)
    }

    /// The next method that is not meant for a consumer.
    #[track_caller]
    pub fn reply(&mut self) -> Incoming {
        loop {
            let next = self.receive().expect("the broker closed the connection");
            if !next.is::<basic::Deliver>() && !next.is::<basic::Cancel>() {
                return next;
            }
            self.pushed.push_back(next);
        }
    }

    /// The next method for a consumer.
    #[track_caller]
    pub fn pushed(&mut self) -> Incoming {
        let next = self.pushed.pop_front().or_else(|| self.receive());
        next.expect("the broker closed the connection")
    }

    /// The labels of the next `count` deliveries.
    #[track_caller]
    pub fn deliveries(&mut self, count: usize) -> Vec<String> {
        (0..count).map(|_| self.pushed().label()).collect()
    }

    /// Checks, after a round trip, that nothing more has come for a consumer.
    #[track_caller]
    pub fn assert_idle(&mut self) {
        self.sync();
        assert!(self.pushed.is_empty(), "unexpected {:?}", self.pushed);
    }

    #[track_caller]
    pub fn expect<M: Method>(&mut self) -> M {
        self.reply().method()
    }

    #[track_caller]
    pub fn call<R: Request>(&mut self, request: R) -> R::Reply {
        self.send(request);
        self.expect()
    }

    #[track_caller]
    pub fn call_on<R: Request>(&mut self, channel: u16, request: R) -> R::Reply {
        self.send(request.on(channel));
        let reply = self.reply();
        let method = reply.method();
        assert_eq!(reply.channel, channel);
        method
    }

    /// After a channel error, the channel is open again.
    #[track_caller]
    pub fn try_call<R: Request>(&mut self, request: R) -> Result<R::Reply, Refusal> {
        self.send(request);
        let reply = self.reply();
        let Some(refusal) = Refusal::of(&reply.method) else { return Ok(reply.method()) };
        if !refusal.closes_connection {
            self.reopen();
        }
        Err(refusal)
    }

    /// A round trip on channel 1 that changes nothing, and fails if another reply comes first.
    #[track_caller]
    pub fn sync(&mut self) {
        self.call(passive_exchange("amq.direct"));
    }

    /// Skips to the broker's next close.
    #[track_caller]
    pub fn refusal(&mut self) -> Refusal {
        loop {
            if let Some(refusal) = Refusal::of(&self.reply().method) {
                return refusal;
            }
        }
    }

    /// Answers the close of channel 1 and opens it again.
    #[track_caller]
    pub fn reopen(&mut self) {
        self.send(channel::CloseOk {});
        self.call(OPEN);
    }

    #[track_caller]
    pub fn close(mut self) {
        self.call(close_connection());
    }

    /// Waits for the broker to hang up, and returns the close that it sent first, if any.
    #[track_caller]
    pub fn end(mut self) -> Option<Refusal> {
        let close = self.receive()?;
        close.method::<connection::Close>();
        self.offer(&connection::CloseOk {}.bytes());
        assert_eq!(self.receive().map(|next| next.method), None);
        Refusal::of(&close.method)
    }

    #[track_caller]
    fn publish_confirming(&mut self, message: Publish) -> Incoming {
        if !std::mem::replace(&mut self.confirming, true) {
            self.call_on(CONFIRM_CHANNEL, OPEN);
            self.call_on(CONFIRM_CHANNEL, CONFIRM);
        }
        self.send(message.split(CONFIRM_CHANNEL, self.frame_max));
        self.reply()
    }

    /// Publishes and waits for the answer. Tells whether it is an ack rather than a nack.
    #[track_caller]
    pub fn acked(&mut self, message: Publish) -> bool {
        let reply = self.publish_confirming(message);
        assert!(reply.is::<basic::Ack>() || reply.is::<basic::Nack>(), "{reply:?}");
        reply.is::<basic::Ack>()
    }

    /// Publishes and waits for the confirm. Tells whether any queue took the message.
    #[track_caller]
    pub fn confirmed(&mut self, message: Publish) -> bool {
        let reply = self.publish_confirming(message.mandatory());
        let returned = reply.is::<basic::Return>();
        if returned { self.reply() } else { reply }.method::<basic::Ack>();
        !returned
    }

    #[track_caller]
    pub fn fill(&mut self, queue: &str, bodies: &[&str]) {
        for body in bodies {
            assert!(self.confirmed(publish("", queue, body)));
        }
    }

    #[track_caller]
    pub fn fetch(&mut self, get: basic::Get) -> Option<Incoming> {
        self.send(get);
        let reply = self.reply();
        (!reply.is::<basic::GetEmpty>()).then(|| {
            reply.method::<basic::GetOk>();
            reply
        })
    }

    /// Gets `count` messages and leaves them unacknowledged.
    #[track_caller]
    pub fn hold(&mut self, queue: &str, count: usize) {
        for _ in 0..count {
            self.fetch(get(queue)).expect("the queue ran empty");
        }
    }

    /// Asks until the queue has a message to give.
    #[track_caller]
    pub fn await_message(&mut self, get: basic::Get) -> Incoming {
        let mut got = None;
        eventually(true, || {
            got = self.fetch(get.clone());
            got.is_some()
        });
        got.unwrap()
    }

    /// Waits for each of the `expected` labels, and checks that no more messages are ready.
    #[track_caller]
    pub fn await_drained(&mut self, queue: &str, expected: &[&str]) {
        let mut labels = Vec::new();
        for _ in expected {
            labels.push(self.await_message(get_no_ack(queue)).label());
        }
        labels.extend(self.drain(queue));
        assert_eq!(labels, expected);
    }

    /// Gets the next message and rejects it for good.
    #[track_caller]
    pub fn discard_next(&mut self, queue: &str) {
        let (tag, _) = self.await_message(get(queue)).delivery();
        self.send(discard(tag));
    }

    /// Empties the queue and returns the labels of its messages.
    pub fn drain(&mut self, queue: &str) -> Vec<String> {
        std::iter::from_fn(|| self.fetch(get_no_ack(queue))).map(|got| got.label()).collect()
    }

    #[track_caller]
    pub fn ready(&mut self, queue: &str) -> u32 {
        self.call(passive(queue)).message_count
    }

    /// RabbitMQ answers a declare ahead of waiting work, so a count may lag.
    #[track_caller]
    pub fn await_ready(&mut self, queue: &str, count: u32) {
        eventually(count, || self.ready(queue));
    }

    pub fn has_queue(&mut self, name: &str) -> bool {
        self.try_call(passive(name)).err().is_none_or(|refusal| refusal.code != 404)
    }

    pub fn has_exchange(&mut self, name: &str) -> bool {
        self.try_call(passive_exchange(name)).is_ok()
    }
}
