//! Bodies and properties arrive as they were sent, through lapin.

use crate::support::library::{next, run, subscribe};
use crate::support::*;

pub fn every_property() -> BasicProperties {
    let mut headers = FieldTable::default();
    for (name, value) in every_field_type() {
        headers.insert(name.into(), value);
    }
    BasicProperties::default()
        .with_content_type("text/plain".into())
        .with_content_encoding("gzip".into())
        .with_headers(headers)
        .with_delivery_mode(2)
        .with_priority(200)
        .with_correlation_id("c".repeat(255).into())
        .with_reply_to("replies".into())
        .with_expiration("86400000".into())
        .with_message_id("".into())
        .with_timestamp(1_700_000_000)
        .with_type("type".into())
        .with_user_id("guest".into())
        .with_app_id("app".into())
        .with_cluster_id("cluster".into())
}

/// `size` bytes whose period is prime, so that a misplaced part shows.
pub fn patterned(size: usize) -> Vec<u8> {
    let mut bytes = (0..251).collect::<Vec<u8>>().repeat(size / 251 + 1);
    bytes.truncate(size);
    bytes
}

#[test]
fn properties_and_every_field_type_arrive_unchanged() {
    let none = BasicProperties::default;
    let nested = (0..16).fold(table! {}, |inner, _| table! { "in" => inner });
    let cases = [
        none(),
        every_property(),
        none().with_headers(table! {}),
        none().with_headers(nested),
        none().with_headers(table! { "" => "", "long" => &"x".repeat(100_000) }),
        none().with_delivery_mode(0),
        none().with_delivery_mode(3),
        none().with_app_id("only the last".into()),
    ];
    run(async |app| {
        let (got, pushed) = (app.queue().await?, app.queue().await?);
        let mut consumer = subscribe(&app.channel, &pushed, true).await?;
        for properties in cases {
            for queue in [&got, &pushed] {
                app.send(publish("", queue, "body").with(|_| properties.clone())).await?;
            }
            assert_eq!(app.take(&got).await?.unwrap().properties, properties);
            assert_eq!(next(&mut consumer).await?.properties, properties);
        }
        Ok(())
    });
}

#[test]
fn bodies_from_empty_to_the_limit_arrive_unchanged() {
    let per_frame = FRAME_MAX - 8;
    let sizes = [0, 1, 4096, per_frame - 1, per_frame, per_frame + 1, 2 * per_frame, 16 << 20];
    run(async |app| {
        let queue = app.broker.name();
        let durable = lapin::options::QueueDeclareOptions::durable();
        app.channel.queue_declare(queue.as_str().into(), durable, table! {}).await?;
        let mut consumer = subscribe(&app.channel, &queue, true).await?;
        for (size, mode) in sizes.into_iter().flat_map(|size| [(size, 1), (size, 2)]) {
            let body = patterned(size);
            app.send(publish("", &queue, &body).with(|p| p.with_delivery_mode(mode))).await?;
            assert!(next(&mut consumer).await?.data == body, "{size} bytes in mode {mode}");
        }
        Ok(())
    });
}
