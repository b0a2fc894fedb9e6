//! What applications do, through lapin.

use lapin::options::{BasicNackOptions, QueueDeclareOptions};
use lapin::{Confirmation, ErrorKind};
use tokio_stream::StreamExt;

use crate::support::library::{connect, next, run, subscribe};
use crate::support::*;

#[test]
fn simple_queue() {
    run(async |app| {
        let queue = app.queue().await?;
        app.send(publish("", &queue, "hello")).await?;
        let mut consumer = subscribe(&app.channel, &queue, true).await?;
        assert_eq!(next(&mut consumer).await?.data, b"hello");
        Ok(())
    });
}

#[test]
fn work_queue_favours_the_idle_worker_and_outlives_a_lost_one() {
    run(async |app| {
        let queue = app.queue().await?;
        for task in ["slow", "1", "2"] {
            app.send(publish("", &queue, task).persistent()).await?;
        }
        let lost = connect(app.broker).await?;
        let channel = lost.create_channel().await?;
        channel.basic_qos(1, Default::default()).await?;
        let mut busy = subscribe(&channel, &queue, false).await?;
        assert_eq!(next(&mut busy).await?.data, b"slow");

        app.channel.basic_qos(1, Default::default()).await?;
        let mut idle = subscribe(&app.channel, &queue, false).await?;
        for expected in [b"1", b"2"] {
            let task = next(&mut idle).await?;
            assert_eq!(task.data, expected);
            task.ack(Default::default()).await?;
        }
        lost.close(200, "gone".into()).await?;
        let task = next(&mut idle).await?;
        assert_eq!((&task.data[..], task.redelivered), (&b"slow"[..], true));
        task.nack(BasicNackOptions { requeue: true, multiple: false }).await?;
        assert_eq!(next(&mut idle).await?.data, b"slow");
        Ok(())
    });
}

#[test]
fn subscribers_each_get_what_they_asked_for() {
    let keys = ["kern.info", "kern.error", "app.error"];
    /// Its binding keys, and what it receives.
    type Subscriber<'a> = (&'a [&'a str], &'a [&'a str]);
    #[rustfmt::skip]
    let cases: [(&str, [Subscriber; 2]); 3] = [
        ("fanout", [(&[""], &keys),                  (&[""], &keys)]),
        ("direct", [(&["kern.info"], &keys[..1]),    (&["kern.error", "app.error"], &keys[1..])]),
        ("topic",  [(&["kern.*"], &keys[..2]),       (&["#.error"], &keys[1..])]),
    ];
    run(async |app| {
        for (kind, subscribers) in cases {
            let exchange = app.exchange(kind).await?;
            let mut queues = Vec::new();
            for (bindings, expected) in subscribers {
                queues.push((app.listener(&exchange, bindings).await?, expected));
            }
            for key in keys {
                app.send(publish(&exchange, key, key)).await?;
            }
            for (queue, expected) in queues {
                assert_eq!(app.drain(&queue).await?, expected, "{kind}");
            }
        }
        Ok(())
    });
}

#[test]
fn remote_procedure_call() {
    run(async |app| {
        let (requests, callback) = (app.queue().await?, app.listener("", &[]).await?);
        let server = connect(app.broker).await?;
        let channel = server.create_channel().await?;
        let mut calls = subscribe(&channel, &requests, true).await?;
        for reply_to in [&callback, "amq.rabbitmq.reply-to"] {
            let mut replies = subscribe(&app.channel, reply_to, true).await?;
            let tagged = BasicProperties::default().with_correlation_id("7".into());
            let properties = tagged.clone().with_reply_to(reply_to.into());
            app.send(publish("", &requests, "ping").with(|_| properties)).await?;

            let call = next(&mut calls).await?;
            let (to, body) = (call.properties.reply_to().clone().unwrap(), call.data.repeat(2));
            channel.basic_publish("".into(), to, Default::default(), &body, tagged.clone()).await?;
            let reply = next(&mut replies).await?;
            assert_eq!((&reply.data[..], &reply.properties), (&b"pingping"[..], &tagged));
        }
        server.close(200, "done".into()).await
    });
}

#[test]
fn confirms_in_a_batch() {
    run(async |app| {
        let queue = app.broker.name();
        let name = || queue.as_str().into();
        app.channel.queue_declare(name(), QueueDeclareOptions::durable(), table! {}).await?;
        let mut confirms = Vec::new();
        for number in 0..1000_u32 {
            let (body, options) = (number.to_be_bytes(), Default::default());
            let properties = BasicProperties::default().with_delivery_mode(2);
            confirms.push(
                app.channel.basic_publish("".into(), name(), options, &body, properties).await?,
            );
        }
        for confirm in confirms {
            assert!(matches!(confirm.await?, Confirmation::Ack(None)));
        }
        let mut consumer = subscribe(&app.channel, &queue, true).await?;
        for number in 0..1000_u32 {
            assert_eq!(next(&mut consumer).await?.data, number.to_be_bytes());
        }
        Ok(())
    });
}

#[test]
fn a_transaction_moves_a_message() {
    run(async |app| {
        let (from, to) = (app.queue().await?, app.queue().await?);
        app.send(publish("", &from, "moved")).await?;
        let channel = app.connection.create_channel().await?;
        channel.tx_select().await?;
        let got = channel.basic_get(from.as_str().into(), Default::default()).await?.unwrap();
        let (key, properties) = (to.as_str().into(), got.properties.clone());
        channel.basic_publish("".into(), key, Default::default(), &got.data, properties).await?;
        got.ack(Default::default()).await?;
        channel.tx_commit().await?;
        channel.close(200, "done".into()).await?;
        assert_eq!(app.drain(&from).await?, [""; 0]);
        assert_eq!(app.drain(&to).await?, ["moved"]);
        Ok(())
    });
}

#[test]
fn an_application_learns_that_its_queue_is_gone() {
    run(async |app| {
        let queue = app.queue().await?;
        let channel = app.connection.create_channel().await?;
        let mut consumer = subscribe(&channel, &queue, true).await?;
        app.channel.queue_delete(queue.as_str().into(), Default::default()).await?;
        assert!(consumer.next().await.is_none());

        let error = subscribe(&channel, &queue, true).await.unwrap_err();
        let ErrorKind::ProtocolError(close) = error.kind() else { panic!("{error}") };
        let expected = no_queue(&queue, CONSUME);
        assert_eq!((close.get_id(), close.get_message().as_str()), (404, &*expected.text));
        Ok(())
    });
}
