//! Consumers, gets and their deliveries.

use leveret_amqp091_codec::{Method, frame};
use leveret_broker::{
    ConsumerId, Count, DIRECT_REPLY_TO, Delivery, Name, QueueId, Source, Subscriber, Terms,
    random_name,
};
use leveret_message::{Run, TableRef};

use super::declaring::saturated;
use super::{Connection, Handled, Need, open, unimplemented};
use crate::Output;
use crate::fault::{Code, Fault, text};

const MAX_CONSUMERS: usize = 100_000;

pub(super) struct Consumer {
    /// None once its channel has closed: what still comes for it is given back.
    channel: Option<u16>,
    tag: Name,
    no_ack: bool,
    /// The method that is waiting needs this consumer to end.
    awaited: bool,
}

impl Consumer {
    pub fn abandon(&mut self, awaited: bool) {
        self.channel = None;
        self.awaited = awaited;
    }
}

impl Connection {
    pub(super) fn handle_basic(
        &mut self,
        number: u16,
        method: &Method<'_>,
        output: &mut Output,
    ) -> Handled {
        let channel = open(&mut self.channels, number)?;
        match *method {
            Method::BasicQos { prefetch_size: size @ 1.., .. } => {
                Err(Code::NotImplemented.because(format_args!("prefetch_size!=0 ({size})")))
            }
            Method::BasicQos { prefetch_count, global, .. } => {
                let limit = (prefetch_count > 0).then_some(prefetch_count);
                if !global {
                    channel.prefetch = limit.map(u64::from);
                    channel.meter.prefetch.set(prefetch_count.into());
                }
                channel.meter.shared_prefetch.set(if global { prefetch_count.into() } else { 0 });
                // As in RabbitMQ, a limit per consumer clears the one per channel.
                channel.shared_prefetch.set(limit.filter(|_| global));
                self.client.refresh_limit(&mut channel.shared_prefetch);
                output.method(number, Method::BasicQosOk);
                Ok(None)
            }
            Method::BasicConsume {
                queue,
                consumer_tag,
                no_ack,
                exclusive,
                no_wait,
                arguments,
                ..
            } => {
                let tag = if consumer_tag.is_empty() {
                    random_name("amq.ctag-").into()
                } else {
                    text(consumer_tag)?.into()
                };
                let (queue, consumer) = (
                    channel.queue_name(queue)?,
                    Consumer { channel: Some(number), tag, no_ack, awaited: false },
                );
                let (id, started) =
                    self.subscribe(number, &queue, consumer, exclusive, arguments)?;
                if started {
                    self.announce_consumer(id, no_wait, output);
                }
                Ok((!started).then_some(Need::Start(id)))
            }
            Method::BasicCancel { consumer_tag, no_wait } => {
                if let Some(id) = channel.consumers.remove(text(consumer_tag)?) {
                    if channel.reply_address.take_if(|address| address.consumer == id).is_none() {
                        self.consumers.entry(id).and_modify(|consumer| consumer.awaited = true);
                        self.client.cancel(id);
                        return Ok(Some(Need::Ends(1)));
                    }
                    self.consumers.remove(&id);
                }
                if !no_wait {
                    output.method(number, Method::BasicCancelOk { consumer_tag });
                }
                Ok(None)
            }
            Method::BasicGet { queue, no_ack } => {
                self.client.request_get(&channel.queue_name(queue)?, !no_ack)?;
                Ok(Some(Need::Reply))
            }
            Method::BasicRecover { requeue } | Method::BasicRecoverAsync { requeue } => {
                self.recover(number, requeue)?;
                if matches!(method, Method::BasicRecover { .. }) {
                    output.method(number, Method::BasicRecoverOk);
                }
                Ok(None)
            }
            _ => Err(unimplemented()),
        }
    }

    /// Also returns whether the consumer has started already, with no queue to ask.
    fn subscribe(
        &mut self,
        number: u16,
        queue: &str,
        consumer: Consumer,
        exclusive: bool,
        arguments: TableRef<'_>,
    ) -> Result<(ConsumerId, bool), Fault> {
        let channel = open(&mut self.channels, number)?;
        let for_replies = queue == DIRECT_REPLY_TO;
        if for_replies && channel.reply_address.is_some() {
            return Err(Code::PreconditionFailed.because("reply consumer already set"));
        }
        if for_replies && !consumer.no_ack {
            return Err(Code::PreconditionFailed.because("reply consumer cannot acknowledge"));
        }
        let refuse = |text| Err(Code::NotAllowed.because(text));
        if channel.consumers.contains_key(&consumer.tag) {
            return refuse(format!("attempt to reuse consumer tag '{}'", consumer.tag));
        }
        if let Some(max) =
            self.consumer_max_per_channel.filter(|&max| channel.consumers.len() >= max)
        {
            return refuse(format!("reached maximum ({max}) of consumers per channel"));
        }
        if self.consumers.len() >= MAX_CONSUMERS {
            return refuse(format!(
                "reached maximum ({MAX_CONSUMERS}) of consumers per connection"
            ));
        }
        let id = if for_replies {
            channel.reply_address.insert(self.client.open_reply_address()).consumer
        } else {
            let limited = !consumer.no_ack;
            let terms = Terms {
                prefetch: channel.prefetch.filter(|_| limited),
                exclusive,
                ..Terms::default()
            };
            let (tag, limit) =
                (consumer.tag.clone(), limited.then_some(&mut channel.shared_prefetch));
            self.client.request_consume(
                queue,
                Subscriber { channel: number, tag, terms, arguments, limit },
            )?
        };
        channel.consumers.insert(consumer.tag.clone(), id);
        self.consumers.insert(id, consumer);
        Ok((id, for_replies))
    }

    pub(super) fn announce_consumer(&self, id: ConsumerId, no_wait: bool, output: &mut Output) {
        if let Some(Consumer { channel: Some(number), tag, .. }) =
            self.consumers.get(&id).filter(|_| !no_wait)
        {
            output.method(*number, Method::BasicConsumeOk { consumer_tag: tag.as_bytes() });
        }
    }

    /// Forgets a consumer that has ended or never started.
    pub(super) fn forget_consumer(&mut self, id: ConsumerId) -> Option<Consumer> {
        self.client.retire(id);
        let consumer = self.consumers.remove(&id)?;
        if let Some(channel) = consumer.channel.and_then(|number| self.channels.get_mut(&number)) {
            channel.consumers.remove(&consumer.tag);
        }
        Some(consumer)
    }

    /// Returns whether the waiting method needed it to end.
    pub(super) fn consumer_ended(&mut self, id: ConsumerId, output: &mut Output) -> bool {
        let Some(consumer) = self.forget_consumer(id) else { return false };
        if let Some(number) =
            consumer.channel.filter(|_| !consumer.awaited && self.agreement.hears_cancel)
        {
            output.method(
                number,
                Method::BasicCancel { consumer_tag: consumer.tag.as_bytes(), no_wait: true },
            );
        }
        consumer.awaited
    }

    pub(super) fn deliver(
        &mut self,
        queue: QueueId,
        id: ConsumerId,
        delivery: &Delivery,
        output: &mut Output,
    ) {
        let Some(&Consumer { channel: Some(number), no_ack, .. }) = self.consumers.get(&id) else {
            return self.client.give_back(queue, delivery);
        };
        let first_tag =
            self.assign_tags(number, Source { queue, consumer: Some(id) }, delivery, no_ack);
        self.write_deliveries(id, first_tag, &delivery.run, delivery.redelivered, output);
    }

    pub(super) fn deliver_replies(&mut self, id: ConsumerId, run: &Run, output: &mut Output) {
        let number = self.consumers.get(&id).and_then(|consumer| consumer.channel);
        if let Some(channel) = number.and_then(|number| self.channels.get_mut(&number)) {
            let first_tag = channel.unsettled.skip(run.count());
            channel.meter.add(Count::DeliveredWithoutAck, run.count().into());
            self.write_deliveries(id, first_tag, run, false, output);
        }
    }

    /// Returns the first tag.
    fn assign_tags(
        &mut self,
        number: u16,
        source: Source,
        delivery: &Delivery,
        no_ack: bool,
    ) -> u64 {
        let Some(channel) = self.channels.get_mut(&number) else { return 0 };
        let kinds =
            [[Count::Got, Count::GotWithoutAck], [Count::Delivered, Count::DeliveredWithoutAck]];
        let count = u64::from(delivery.run.count());
        channel
            .meter
            .add(kinds[usize::from(source.consumer.is_some())][usize::from(no_ack)], count);
        channel.meter.add(Count::Redelivered, if delivery.redelivered { count } else { 0 });
        if !no_ack {
            let first_tag = channel.unsettled.add(source, delivery.seqs(), delivery.ack_by);
            channel.show_unsettled();
            return first_tag;
        }
        self.client.accept(source, delivery);
        channel.unsettled.skip(delivery.run.count())
    }

    fn write_deliveries(
        &mut self,
        id: ConsumerId,
        first_tag: u64,
        run: &Run,
        redelivered: bool,
        output: &mut Output,
    ) {
        let Some(Consumer { channel: Some(number), tag, .. }) = self.consumers.get(&id) else {
            return;
        };
        let (consumer_tag, max_payload, before) =
            (tag.as_bytes(), self.agreement.frame_max - frame::OVERHEAD, output.added());
        for (delivery_tag, message) in (first_tag..).zip(run.messages()) {
            let (exchange, routing_key) = (message.exchange, message.routing_key);
            let redelivered = redelivered || message.is_suspect();
            Method::BasicDeliver { consumer_tag, delivery_tag, redelivered, exchange, routing_key }
                .write(*number, &mut output.frames);
            output.content(*number, &message, run, max_payload);
        }
        self.delivered += output.added() - before;
    }

    pub(super) fn answer_get(
        &mut self,
        number: u16,
        no_ack: bool,
        got: Option<(QueueId, Delivery)>,
        remaining: u64,
        output: &mut Output,
    ) {
        let Some((queue, delivery)) = got else {
            self.channels
                .get(&number)
                .into_iter()
                .for_each(|it| it.meter.add(Count::GotNothing, 1));
            return output.method(number, Method::BasicGetEmpty);
        };
        let delivery_tag =
            self.assign_tags(number, Source { queue, consumer: None }, &delivery, no_ack);
        let Delivery { run, redelivered, .. } = delivery;
        for message in run.messages() {
            let (exchange, routing_key, messages) =
                (message.exchange, message.routing_key, saturated(remaining));
            let redelivered = redelivered || message.is_suspect();
            output.method(
                number,
                Method::BasicGetOk { delivery_tag, redelivered, exchange, routing_key, messages },
            );
            output.content(number, &message, &run, self.agreement.frame_max - frame::OVERHEAD);
        }
    }
}
