//! A document that Leveret and RabbitMQ can both import.

use leveret_broker::{Broker, COMPATIBLE_VERSION};
use leveret_topology::{Destination, PolicyKind};
use serde_json::{Value, json};

use super::write::{self, NamedBinding};
use crate::convert::merged;

/// Of the whole node, or of `only` one virtual host. Exclusive queues and built-in exchanges are
/// left out, since they cannot be declared.
pub(crate) fn export(broker: &Broker, only: Option<&str>) -> Vec<u8> {
    let (mut queues, mut exchanges, mut bindings) = (Vec::new(), Vec::new(), Vec::new());
    let cluster = broker.cluster_name();
    let mut document = broker.inspect(|topology| {
        let mut vhosts = Vec::from_iter(topology.vhosts().filter(|vhost| only.is_none_or(|only| *only == *vhost.name)));
        vhosts.sort_unstable_by_key(|vhost| &vhost.name);
        let is_shared = |id| topology.queue(id).is_some_and(|entry| entry.spec.exclusive_to.is_none());
        for vhost in &vhosts {
            queues.extend(topology.queues_in(vhost).filter(|entry| is_shared(entry.id)).cloned());
            for (name, exchange) in &vhost.exchanges {
                exchanges.extend((!name.starts_with("amq.")).then(|| (vhost.name.clone(), name.clone(), exchange.spec.clone())));
                let shared = exchange.bindings().filter(|it| !matches!(it.destination, Destination::Queue(id) if !is_shared(id)));
                bindings.extend(shared.map(|binding| NamedBinding::new(topology, vhost, name, binding)));
            }
        }
        let each = || vhosts.iter().copied();
        let particular = match only.and(vhosts.first()) {
            Some(vhost) => json!({
                "rabbitmq_definition_format": "single_virtual_host",
                "original_vhost_name": vhost.name,
                "explanation": format!("Definitions of virtual host '{}'", vhost.name),
                "description": vhost.spec.description,
                "metadata": write::vhost(vhost)["metadata"],
                "limits": vhost.spec.limits,
            }),
            None => json!({
                "rabbitmq_definition_format": "cluster",
                "original_cluster_name": cluster,
                "explanation": format!("Definitions of cluster '{cluster}'"),
                "users": Value::from_iter(topology.users.iter().map(write::user)),
                "vhosts": Value::from_iter(each().map(write::vhost)),
                "permissions": Value::from_iter(each().flat_map(write::permissions)),
                "topic_permissions": Value::from_iter(each().flat_map(write::topic_permissions)),
                "global_parameters": Value::from_iter(write::global_parameters(topology)),
            }),
        };
        merged(particular, json!({
            "parameters": Value::from_iter(each().flat_map(write::parameters)),
            "policies": Value::from_iter(each().flat_map(|vhost| write::policies(vhost, PolicyKind::Ordinary))),
        }))
    });
    queues.sort_unstable_by(|a, b| (&a.vhost, &a.name).cmp(&(&b.vhost, &b.name)));
    exchanges.sort_unstable_by(|a, b| (&a.0, &a.1).cmp(&(&b.0, &b.1)));
    bindings.sort_unstable();

    let placed = |mut item: Value| {
        item.as_object_mut().filter(|_| only.is_some()).map(|item| item.remove("vhost"));
        item
    };
    for section in ["parameters", "policies"] {
        document[section]
            .as_array_mut()
            .into_iter()
            .flatten()
            .for_each(|item| *item = placed(item.take()));
    }
    let versions = json!({
        "rabbit_version": COMPATIBLE_VERSION,
        "rabbitmq_version": COMPATIBLE_VERSION,
        "product_name": "Leveret",
        "product_version": crate::VERSION,
    });
    // The long sections are written one item at a time, since a tree of them would be large.
    let mut text = merged(document, versions).to_string().into_bytes();
    text.pop();
    let mut add = |section: &str, items: &mut dyn Iterator<Item = Value>| {
        text.extend(format!(",\"{section}\":").bytes());
        crate::listing::write_array(items.map(placed), &mut text);
    };
    add("queues", &mut queues.iter().map(|entry| write::queue(entry)));
    add(
        "exchanges",
        &mut exchanges.iter().map(|(vhost, name, spec)| write::exchange(vhost, name, spec)),
    );
    add("bindings", &mut bindings.iter().map(NamedBinding::json));
    text.push(b'}');
    text
}
