//! lapin, a client library written for RabbitMQ.

use lapin::message::Delivery;
use lapin::options::{BasicConsumeOptions, BasicGetOptions, BasicPublishOptions};
use lapin::options::{ExchangeDeclareOptions, QueueDeclareOptions};
use lapin::{Channel, Confirmation, Connection, Consumer, ExchangeKind};
use tokio_stream::StreamExt;

use super::*;

/// Runs `test` with a broker and a connection to it.
pub fn run(test: impl AsyncFnOnce(&App) -> lapin::Result<()>) {
    let broker = Broker::start();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let session = async {
        let connection = connect(&broker).await?;
        let channel = connection.create_channel().await?;
        channel.confirm_select(Default::default()).await?;
        let app = App { broker: &broker, connection, channel };
        test(&app).await?;
        app.connection.close(200, "done".into()).await
    };
    runtime.block_on(async { tokio::time::timeout(DEADLINE, session).await }).unwrap().unwrap();
}

pub async fn connect(broker: &Broker) -> lapin::Result<Connection> {
    let uri = format!("amqp://guest:guest@{}/%2f", broker.login().address);
    Connection::connect(&uri, Default::default()).await
}

pub async fn next(consumer: &mut Consumer) -> lapin::Result<Delivery> {
    consumer.next().await.expect("the consumer was cancelled")
}

pub async fn subscribe(channel: &Channel, queue: &str, no_ack: bool) -> lapin::Result<Consumer> {
    let options = BasicConsumeOptions { no_ack, ..Default::default() };
    channel.basic_consume(queue.into(), "".into(), options, table! {}).await
}

pub struct App<'a> {
    pub broker: &'a Broker,
    pub connection: Connection,
    /// In confirm mode.
    pub channel: Channel,
}

impl App<'_> {
    pub async fn queue(&self) -> lapin::Result<String> {
        let name = self.broker.name();
        self.channel.queue_declare(name.as_str().into(), Default::default(), table! {}).await?;
        Ok(name)
    }

    pub async fn exchange(&self, kind: &str) -> lapin::Result<String> {
        let name = self.broker.name();
        self.declare_exchange(&name, kind, Default::default(), table! {}).await?;
        Ok(name)
    }

    pub async fn declare_exchange(
        &self,
        name: &str,
        kind: &str,
        options: ExchangeDeclareOptions,
        arguments: FieldTable,
    ) -> lapin::Result<()> {
        let kind = ExchangeKind::Custom(kind.into());
        self.channel.exchange_declare(name.into(), kind, options, arguments).await
    }

    pub async fn bind(
        &self,
        queue: &str,
        exchange: &str,
        key: &str,
        arguments: FieldTable,
    ) -> lapin::Result<()> {
        let (queue, exchange, key) = (queue.into(), exchange.into(), key.into());
        self.channel.queue_bind(queue, exchange, key, Default::default(), arguments).await
    }

    pub async fn link(&self, source: &str, key: &str, destination: &str) -> lapin::Result<()> {
        let (destination, source, key) = (destination.into(), source.into(), key.into());
        self.channel.exchange_bind(destination, source, key, Default::default(), table! {}).await
    }

    /// A server-named, exclusive queue bound with each of `keys`.
    pub async fn listener(&self, exchange: &str, keys: &[&str]) -> lapin::Result<String> {
        let options = QueueDeclareOptions { exclusive: true, ..Default::default() };
        let queue = self.channel.queue_declare("".into(), options, table! {}).await?;
        for key in keys {
            self.bind(queue.name().as_str(), exchange, key, table! {}).await?;
        }
        Ok(queue.name().to_string())
    }

    /// Publishes and waits for the confirm. Tells whether any queue took the message.
    pub async fn send(&self, message: Publish) -> lapin::Result<bool> {
        let Publish { method, properties, body } = message;
        let options = BasicPublishOptions { mandatory: true, ..Default::default() };
        let (exchange, key) = (method.exchange, method.routing_key);
        match self.channel.basic_publish(exchange, key, options, &body, properties).await?.await? {
            Confirmation::Ack(returned) => Ok(returned.is_none()),
            other => panic!("expected an ack, received {other:?}"),
        }
    }

    pub async fn take(&self, queue: &str) -> lapin::Result<Option<Delivery>> {
        let got = self.channel.basic_get(queue.into(), BasicGetOptions { no_ack: true }).await?;
        Ok(got.map(|got| got.delivery))
    }

    pub async fn drain(&self, queue: &str) -> lapin::Result<Vec<String>> {
        let mut bodies = Vec::new();
        while let Some(delivery) = self.take(queue).await? {
            bodies.push(String::from_utf8(delivery.data).unwrap());
        }
        Ok(bodies)
    }
}
