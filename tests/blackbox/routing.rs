//! Which queues a message reaches, through lapin.

use lapin::options::ExchangeDeclareOptions;

use crate::support::library::{App, run};
use crate::support::*;

const NOTHING: [&str; 0] = [];

#[test]
fn keys_match_as_the_exchange_type_says() {
    #[rustfmt::skip]
    let cases: &[(&str, &str, &[&str], &[&str])] = &[
        // The type, the binding's key, keys that match and keys that do not.
        ("direct", "a.b",     &["a.b"],                        &["A.b", "a", "a.b.c", ""]),
        ("direct", "#",       &["#"],                          &["a"]),
        ("direct", "",        &[""],                           &["a"]),
        ("fanout", "a",       &["a", "b", ""],                 &[]),
        ("topic",  "a.b",     &["a.b"],                        &["a", "a.b.", "a.*", "#"]),
        ("topic",  "",        &[""],                           &["a", "."]),
        ("topic",  "#",       &["", "a", "a.b.c", "."],        &[]),
        ("topic",  "*",       &["a", "*"],                     &["", "a.b", "."]),
        ("topic",  "*.*",     &["a.b", ".", "a."],             &["a", "a.b.c"]),
        ("topic",  "a.*.b",   &["a.x.b", "a..b"],              &["a.b", "a.x.y.b"]),
        ("topic",  "a.#",     &["a", "a.", "a.b.c"],           &["ab", "b.a"]),
        ("topic",  "#.b",     &["b", "a.b", "b.b.b"],          &["b.a"]),
        ("topic",  "a.#.b",   &["a.b", "a.x.y.b", "a.b.b"],    &["a.b.x"]),
        ("topic",  "#.#",     &["", "a", "a.b"],               &[]),
        ("topic",  "#.*",     &["a", "a.b"],                   &[""]),
        ("topic",  "*.#.*",   &["a.b", "a.b.c.d"],             &["a"]),
        ("topic",  "#.a.#.a", &["a.a", "x.a.y.a", "a.a.a"],    &["a", "a.a.x"]),
        ("topic",  "us*",     &["us*"],                        &["usa", "us"]),
        ("topic",  "兔.*",    &["兔.子"],                      &["子.兔"]),
    ];
    run(async |app| {
        for &(kind, binding, matching, others) in cases {
            let exchange = app.exchange(kind).await?;
            let queue = app.listener(&exchange, &[binding]).await?;
            for key in [matching, others].concat() {
                app.send(publish(&exchange, key, key)).await?;
            }
            assert_eq!(app.drain(&queue).await?, matching, "{kind} bound with {binding:?}");
        }
        Ok(())
    });
}

#[test]
fn several_matching_bindings_give_one_copy() {
    run(async |app| {
        let exchange = app.exchange("topic").await?;
        let queue = app.listener(&exchange, &["#", "a.*", "*.b", "a.b", "#.#"]).await?;
        app.send(publish(&exchange, "a.b", "once")).await?;
        assert_eq!(app.drain(&queue).await?, ["once"]);
        Ok(())
    });
}

#[test]
fn headers_match_as_x_match_says() {
    use AMQPValue::{ByteArray, Float, ShortShortInt, Timestamp, Void};
    let mode = "x-match";
    let list = || vec![1.field()];
    #[rustfmt::skip]
    let cases = [
        (table! { "a" => 1, "b" => 2 },                           table! { "a" => 1, "b" => 2, "c" => 3 }, true),
        (table! { "a" => 1, "b" => 2 },                           table! { "a" => 1 },                     false),
        (table! { mode => "all", "a" => 1, "b" => 2 },            table! { "a" => 1, "b" => 3 },           false),
        (table! { mode => "all" },                                table! {},                               true),
        (table! { mode => "all", "a" => 1, "x-b" => 2 },          table! { "a" => 1 },                     true),
        (table! { mode => "any", "a" => 1, "b" => 2 },            table! { "a" => 0, "b" => 2 },           true),
        (table! { mode => "any", "a" => 1, "b" => 2 },            table! { "a" => 2 },                     false),
        (table! { mode => "any" },                                table! { "a" => 1 },                     false),
        (table! { mode => "any", "x-b" => 2 },                    table! { "x-b" => 2 },                   false),
        (table! { mode => "all-with-x", "a" => 1, "x-b" => 2 },   table! { "a" => 1 },                     false),
        (table! { mode => "all-with-x", "a" => 1, "x-b" => 2 },   table! { "a" => 1, "x-b" => 2 },         true),
        (table! { mode => "any-with-x", "a" => 1, "x-b" => 2 },   table! { "x-b" => 2 },                   true),
        (table! { mode => "any-with-x" },                         table! { mode => "any-with-x" },         false),
        (table! { "a" => Void },                                  table! { "a" => "anything" },            true),
        (table! { "a" => Void },                                  table! { "b" => 1 },                     false),
        (table! { "a" => 1 },                                     table! { "a" => Void },                  false),
        (table! { "a" => 1 },                                     table! { "a" => "1" },                   false),
        (table! { "a" => 1 },                                     table! { "a" => 1.0 },                   false),
        (table! { "a" => 1 },                                     table! { "a" => true },                  false),
        (table! { "a" => 1 },                                     table! { "a" => Timestamp(1) },          false),
        (table! { "a" => 1_i64 },                                 table! { "a" => ShortShortInt(1) },      true),
        (table! { "a" => 1.5 },                                   table! { "a" => Float(1.5) },            true),
        (table! { "a" => "s" },                                   table! { "a" => ByteArray(vec![b's'].into()) }, true),
        (table! { "a" => list() },                                table! { "a" => list() },                true),
        (table! { "BCC" => Void },                                table! { "BCC" => list() },              false),
    ];
    run(async |app| {
        let queue = app.queue().await?;
        for (binding, headers, matches) in cases {
            let (exchange, case) =
                (app.exchange("headers").await?, format!("{binding:?} {headers:?}"));
            app.bind(&queue, &exchange, "ignored", binding).await?;
            assert_eq!(
                app.send(publish(&exchange, "", "").headers(headers)).await?,
                matches,
                "{case}"
            );
        }
        let exchange = app.exchange("headers").await?;
        app.bind(&queue, &exchange, "", table! {}).await?;
        assert!(app.send(publish(&exchange, "", "no headers at all")).await?);
        Ok(())
    });
}

#[test]
fn a_message_passes_through_bound_exchanges_unchanged() {
    run(async |app| {
        let (outer, inner) = (app.exchange("topic").await?, app.broker.name());
        let internal = ExchangeDeclareOptions { internal: true, ..Default::default() };
        app.declare_exchange(&inner, "direct", internal, table! {}).await?;
        app.link(&outer, "a.*", &inner).await?;
        let queue = app.listener(&inner, &["a.b", "c.d"]).await?;
        assert!(!app.send(publish(&outer, "a.c", "")).await?);
        assert!(!app.send(publish(&outer, "c.d", "")).await?);
        assert!(app.send(publish(&outer, "a.b", "")).await?);
        let got = app.take(&queue).await?.unwrap();
        assert_eq!((got.exchange.as_str(), got.routing_key.as_str()), (&*outer, "a.b"));

        let (to, from) = (inner.into(), outer.as_str().into());
        app.channel.exchange_unbind(to, from, "a.*".into(), Default::default(), table! {}).await?;
        assert!(!app.send(publish(&outer, "a.b", "")).await?);
        Ok(())
    });
}

#[test]
fn cycles_and_diamonds_give_one_copy() {
    run(async |app| {
        let mut ring = Vec::new();
        for _ in 0..3 {
            ring.push(app.exchange("fanout").await?);
        }
        let everywhere = app.queue().await?;
        for (from, to) in [(0, 1), (1, 2), (2, 0), (0, 2), (1, 1)] {
            app.link(&ring[from], "", &ring[to]).await?;
            app.bind(&everywhere, &ring[from], "", table! {}).await?;
        }
        let at_one = app.listener(&ring[1], &[""]).await?;
        for exchange in &ring {
            app.send(publish(exchange, "", exchange)).await?;
        }
        assert_eq!(app.drain(&everywhere).await?, ring);
        assert_eq!(app.drain(&at_one).await?, ring);
        Ok(())
    });
}

async fn declare_backed(app: &App<'_>, name: &str, alternate: &str) -> lapin::Result<()> {
    let arguments = table! { "alternate-exchange" => alternate };
    app.declare_exchange(name, "direct", Default::default(), arguments).await
}

#[test]
fn alternates_take_what_matches_no_binding() {
    run(async |app| {
        let ([first, second], last) = (app.broker.names(), app.exchange("fanout").await?);
        declare_backed(app, &first, &second).await?;
        declare_backed(app, &second, &last).await?;
        let queues = [
            app.listener(&first, &["a"]).await?,
            app.listener(&second, &["a", "b"]).await?,
            app.listener(&last, &[""]).await?,
        ];
        for key in ["a", "b", "c"] {
            assert!(app.send(publish(&first, key, "")).await?);
        }
        for (queue, key) in queues.iter().zip(["a", "b", "c"]) {
            let got = app.take(queue).await?.unwrap();
            assert_eq!((got.exchange.as_str(), got.routing_key.as_str()), (&*first, key));
            assert_eq!(app.drain(queue).await?, NOTHING);
        }
        Ok(())
    });
}

#[test]
fn each_exchange_on_the_way_decides_on_its_own_alternate() {
    run(async |app| {
        let (spare, backed) = (app.exchange("fanout").await?, app.broker.name());
        let rest = app.listener(&spare, &[""]).await?;
        declare_backed(app, &backed, &spare).await?;
        app.link(&backed, "dead end", &app.exchange("direct").await?).await?;
        assert!(!app.send(publish(&backed, "dead end", "matched a binding")).await?);

        let outer = app.exchange("fanout").await?;
        let direct = app.listener(&outer, &[""]).await?;
        app.link(&outer, "", &backed).await?;
        app.send(publish(&outer, "other", "both")).await?;
        assert_eq!([app.drain(&direct).await?, app.drain(&rest).await?], [["both"]; 2]);
        Ok(())
    });
}

#[test]
fn an_alternate_that_leads_nowhere_returns_the_message() {
    run(async |app| {
        let ([first, second, to_default], queue) = (app.broker.names(), app.queue().await?);
        declare_backed(app, &first, &second).await?;
        assert!(!app.send(publish(&first, "key", "missing")).await?);
        declare_backed(app, &second, &first).await?;
        assert!(!app.send(publish(&first, "key", "cycle")).await?);
        app.bind(&queue, &second, "key", table! {}).await?;
        assert!(app.send(publish(&first, "key", "declared since")).await?);
        declare_backed(app, &to_default, "").await?;
        assert!(!app.send(publish(&to_default, &queue, "")).await?);
        Ok(())
    });
}

#[test]
fn cc_and_bcc_add_routing_keys_and_bcc_is_removed() {
    run(async |app| {
        for kind in ["default", "direct", "topic"] {
            let exchange =
                if kind == "default" { String::new() } else { app.exchange(kind).await? };
            let mut queues = Vec::new();
            for _ in 0..4 {
                let queue = app.queue().await?;
                if kind != "default" {
                    app.bind(&queue, &exchange, &queue, table! {}).await?;
                }
                queues.push(queue);
            }
            let [to, cc, bcc, other] = &queues[..] else { unreachable!() };
            // Repeated keys and values that are not strings add nothing.
            let copies = vec![cc.field(), 5.field(), cc.field(), to.field()];
            let visible = table! { "CC" => copies, "z" => 1 };
            let mut headers = visible.clone();
            headers.insert("BCC".into(), vec![bcc.field()].field());
            let message = publish(&exchange, to, "").with(|p| p.with_app_id("after".into()));
            app.send(message.clone().headers(headers)).await?;

            let expected = message.headers(visible).properties;
            for queue in [to, cc, bcc] {
                let got = app.take(queue).await?.unwrap();
                assert_eq!(
                    (got.routing_key.as_str(), &got.properties),
                    (&**to, &expected),
                    "{kind}"
                );
            }
            for queue in [to, cc, bcc, other] {
                assert_eq!(app.drain(queue).await?, NOTHING, "{kind}");
            }
        }
        Ok(())
    });
}
