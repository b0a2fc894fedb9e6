//! Clients that send any method in any order, and vanish at any moment. Whatever they do, the node
//! stays up, and a queue that they only borrow from gets all its messages back.

use fastrand::Rng;
use leveret_amqp091_codec::Method;
use leveret_message::TableRef;
use leveret_storage::disk::SimulatedDisk;

use crate::node::Node;
use crate::peer::{Heard, Peer, drain};
use crate::seeds;

const BORROWED: usize = 300;

/// A client that `borrows` uses only the queue `kept`, and never settles a message for good.
fn act(peer: &mut Peer, borrows: bool, rng: &mut Rng) {
    let mut pick = |names: &[&'static str]| names[rng.usize(..names.len())];
    let name = if borrows {
        "kept"
    } else {
        pick(&["a", "b", "c", "a", "b", "", "amq.rabbitmq.reply-to"])
    };
    let (target, key) =
        (pick(&["x", "y", "amq.topic", "amq.fanout", ""]), pick(&["a", "b", "#", "a.*"]));
    let (queue, exchange, routing_key) = (name.as_bytes(), target.as_bytes(), key.as_bytes());
    let (source, consumer_tag) =
        (pick(&["x", "y"]).as_bytes(), pick(&["", "", "one", "two"]).as_bytes());
    let kind = pick(&["direct", "topic", "fanout", "headers"]).as_bytes();
    let [first, second, no_wait] = [rng.bool(), rng.bool(), rng.u8(..4) == 0];
    let (rare, arguments) = (rng.u8(..8) == 0, TableRef::default());
    let (delivery_tag, multiple) = if rng.bool() { (0, true) } else { (rng.u64(1..5), first) };
    let no_ack = second && !borrows;
    peer.channel = rng.u16(1..3);
    peer.send(match rng.u8(..if borrows { 12 } else { 26 }) {
        0 | 1 => Method::BasicConsume {
            queue,
            consumer_tag,
            no_local: false,
            no_ack,
            exclusive: rare,
            no_wait,
            arguments,
        },
        2 => Method::BasicCancel { consumer_tag, no_wait },
        3 => Method::BasicGet { queue, no_ack },
        4 | 5 => Method::BasicNack { delivery_tag, multiple, requeue: borrows || second },
        6 => Method::BasicQos { prefetch_size: 0, prefetch_count: rng.u16(..5), global: first },
        7 => Method::BasicRecover { requeue: true },
        8 => [Method::TxSelect, Method::ConfirmSelect { no_wait }][usize::from(rare)],
        9 => [Method::TxCommit, Method::TxRollback][usize::from(first)],
        10 if rare => Method::ChannelClose { code: 200, text: b"", class: 0, method: 0 },
        10 | 11 => Method::ChannelFlow { active: true },
        12 => Method::BasicAck { delivery_tag, multiple },
        13..16 => Method::QueueDeclare {
            queue,
            passive: rare,
            durable: name == "a",
            exclusive: name == "c",
            auto_delete: name == "b",
            no_wait,
            arguments,
        },
        16 => Method::QueueDelete { queue, if_unused: first, if_empty: second, no_wait },
        17 => Method::QueuePurge { queue, no_wait },
        18 => Method::ExchangeDeclare {
            exchange: source,
            kind,
            passive: false,
            durable: true,
            auto_delete: source == b"y",
            internal: false,
            no_wait,
            arguments,
        },
        19 if rare => Method::ExchangeDelete { exchange, if_unused: first, no_wait },
        19 => Method::QueueBind { queue, exchange, routing_key, no_wait, arguments },
        20 if first => Method::QueueUnbind { queue, exchange, routing_key, arguments },
        20 => {
            Method::ExchangeBind { destination: exchange, source, routing_key, no_wait, arguments }
        }
        _ => {
            return (0..rng.u8(1..20)).for_each(|_| {
                peer.publish(
                    if first { "" } else { target },
                    key,
                    second,
                    &vec![0; rng.usize(..3000)],
                )
            });
        }
    });
}

#[test]
fn no_order_of_methods_harms_the_node_or_strands_a_message() {
    for seed in 0..seeds().end * 20 {
        let mut node = Node::start(&SimulatedDisk::default(), seed).unwrap();
        let mut owner = Peer::connect(&node);
        owner.declare("kept", false);
        (0..BORROWED).for_each(|index| {
            owner.publish("", "kept", index % 3 > 0, &index.to_be_bytes().repeat(30))
        });
        owner.finish(&mut node);
        let connect = |node: &Node| {
            let mut peer = Peer::connect(node);
            peer.channel = 2;
            peer.send(Method::ChannelOpen);
            peer
        };
        let mut peers = Vec::from_iter((0..6).map(|_| connect(&node)));
        for _ in 0..10_000 {
            let index = node.rng.usize(..peers.len());
            let peer = &mut peers[index];
            match node.rng.u16(..1000) {
                0..300 if !peer.has_unsent() => act(peer, index < 3, &mut node.rng),
                300..310 => node.broker.tick(node.rng.u8(..10) == 0),
                310..600 => _ = node.step(),
                600..603 => *peer = connect(&node),
                _ => _ = peer.turn(&mut node.rng),
            }
            if peer
                .heard
                .drain(..)
                .any(|heard| matches!(heard, Heard::Closed(_) | Heard::Method("channel.close_ok")))
            {
                // A fault ends the channel or the connection; the other channel goes on for a while.
                act(peer, index < 3, &mut node.rng);
                peer.turn(&mut node.rng);
                *peer = connect(&node);
            }
        }
        drop(peers);
        node.pass_ticks(20);
        let kept = drain(&mut node, "kept").into_iter().map(|message| message.body);
        assert!(kept.eq((0..BORROWED).map(|index| index.to_be_bytes().repeat(30))), "seed {seed}");
        drop(owner);
        assert!(node.stop(), "seed {seed}");
    }
}
