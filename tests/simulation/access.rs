//! Logins from addresses that a test on one machine cannot have.

use leveret_storage::disk::SimulatedDisk;

use crate::node::Node;
use crate::peer::{Heard, Peer};

#[test]
fn guest_is_judged_by_the_address_that_it_connects_from() {
    let mut node = Node::start(&SimulatedDisk::default(), 0).unwrap();
    let cases = [
        ("127.0.0.1", true),
        ("::1", true),
        ("::ffff:127.0.0.1", true),
        ("192.0.2.1", false),
        ("::ffff:192.0.2.1", false),
        ("2001:db8::1", false),
    ];
    for (address, admitted) in cases {
        let mut peer = Peer::connect_from(
            &node,
            (address.parse::<std::net::IpAddr>().unwrap(), 50_000).into(),
        );
        peer.declare("q", false);
        assert_eq!(
            peer.finish(&mut node),
            [if admitted { Heard::Count(0) } else { Heard::Closed(403) }],
            "{address}"
        );
    }
}
