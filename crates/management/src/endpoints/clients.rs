//! Connections, channels and consumers.

use std::sync::Arc;

use foldhash::HashMap;
use leveret_broker::{ChannelRecord, ConnectionRecord, ConsumerRecord, Figures, Principal, Tls};
use leveret_topology::QueueEntry;
use serde_json::{Value, json};

use crate::Management;
use crate::call::Call;
use crate::convert::{json_of, merged};
use crate::fault::{Answer, Fault, done};
use crate::history::{Charts, Group, Subject};
use crate::survey::{octets, traffic};

type Named = (String, Arc<ConnectionRecord>);

/// In order: those that the path asks for, and that the caller may see.
fn select(call: &Call) -> Result<Vec<Named>, Fault> {
    let channel_of = call
        .optional("channel")
        .map(|name| name.rsplit_once(" (").map_or(name, |(connection, _)| connection));
    let (only, user) = (
        call.optional("connection").or(channel_of),
        call.optional("user").map(|name| Principal::User(name.into())),
    );
    let mut all = call.api.broker.census().connections;
    all.retain(|it| {
        call.optional("vhost").is_none_or(|vhost| *vhost == *it.vhost)
            && user.as_ref().is_none_or(|user| *user == it.user)
    });
    let mut all = Vec::from_iter(
        all.into_iter()
            .map(|it| (it.name(), it))
            .filter(|(name, _)| only.is_none_or(|only| only == name)),
    );
    let asks_for_others = user.is_some_and(|user| !call.is(&user))
        || only.is_some() && all.iter().any(|(_, it)| !call.is(&it.user));
    if asks_for_others && !call.has_tag("monitoring") {
        return Err(Fault::forbidden("User not authorised to access object"));
    }
    all.retain(|(_, connection)| call.observes(connection));
    all.sort_unstable_by(|a, b| (&a.1.vhost, &a.0).cmp(&(&b.1.vhost, &b.0)));
    if only.is_some() && all.is_empty() { Err(Fault::not_found()) } else { Ok(all) }
}

pub(super) fn peer(connection: &ConnectionRecord) -> Value {
    let peer = connection.profile.as_ref().map(|profile| profile.origin.peer);
    json!({
        "name": connection.name(),
        "peer_host": peer.map(|peer| peer.ip().to_canonical()),
        "peer_port": peer.map(|peer| peer.port()),
    })
}

fn state(connection: &ConnectionRecord) -> &'static str {
    if connection.blocked.get() == 1 { "blocked" } else { "running" }
}

fn whose(api: &Management, connection: &ConnectionRecord) -> Value {
    let user = connection.user.name();
    json!({"node": api.node(), "vhost": connection.vhost, "user": user, "user_who_performed_action": user})
}

fn connection_json(call: &Call, charts: &Charts<'_>, connection: &ConnectionRecord) -> Value {
    let mut out = merged(peer(connection), whose(&call.api, connection));
    let Some(profile) = &connection.profile else { return out };
    let (local, tls) = (profile.origin.local, profile.origin.tls.as_deref());
    let of_tls = |part: fn(&Tls) -> Option<&str>| tls.and_then(part);
    let client_properties = json_of(profile.client_properties.view());
    if let Some(name) = client_properties.get("connection_name") {
        out["user_provided_name"] = name.clone();
    }
    charts.put(&mut out, &[Subject::Connection(connection.id)], Group::Octets, &octets(connection));
    merged(
        out,
        json!({
            "type": "network",
            "state": state(connection),
            "host": local.ip().to_canonical(),
            "port": local.port(),
            "protocol": profile.protocol,
            "auth_mechanism": profile.mechanism,
            "client_properties": client_properties,
            "frame_max": profile.frame_max,
            "channel_max": profile.channel_max,
            "timeout": profile.heartbeat,
            "channels": connection.channels().len(),
            "connected_at": connection.opened_at,
            "ssl": tls.is_some(),
            "ssl_protocol": of_tls(|tls| Some(tls.protocol)),
            "ssl_key_exchange": of_tls(|tls| Some(tls.key_exchange)),
            "ssl_cipher": of_tls(|tls| Some(tls.cipher)),
            "ssl_hash": of_tls(|tls| Some(tls.hash)),
            "peer_cert_subject": of_tls(|tls| tls.subject.as_deref()),
            "peer_cert_issuer": of_tls(|tls| tls.issuer.as_deref()),
            "peer_cert_validity": of_tls(|tls| tls.validity.as_deref()),
        }),
    )
}

pub async fn connections(call: Call) -> Answer {
    let (all, charts) = (select(&call)?, Charts::new(&call.api, &call.query)?);
    charts.check_list(call.query.shown_of(all.len()))?;
    call.query.list(
        all,
        |(name, _)| name,
        |(_, connection)| connection_json(&call, &charts, connection),
    )
}

pub async fn connection(call: Call) -> Answer {
    let charts = Charts::new(&call.api, &call.query)?;
    call.query.one(
        select(&call)?.pop().map(|(_, connection)| connection_json(&call, &charts, &connection)),
    )
}

pub async fn close(call: Call) -> Answer {
    let chosen = select(&call)?;
    let is_other = |user: Principal| !call.is(&user) && !call.has_tag("administrator");
    let named = call.optional("user").map(|name| Principal::User(name.into()));
    if chosen.iter().map(|(_, it)| it.user.clone()).chain(named).any(is_other) {
        return Err(Fault::forbidden("User not authorised to access object"));
    }
    let reason =
        call.headers.get("x-reason").map(|reason| String::from_utf8_lossy(reason.as_bytes()));
    let ids = foldhash::HashSet::from_iter(chosen.iter().map(|(_, connection)| connection.id));
    call.api.broker.dismiss(reason.as_deref().unwrap_or("Closed via management plugin"), |it| {
        ids.contains(&it.id)
    });
    done()
}

struct Channel {
    name: String,
    connection: Arc<ConnectionRecord>,
    record: Arc<ChannelRecord>,
    consumers: usize,
}

impl Channel {
    fn select(call: &Call) -> Result<Vec<Self>, Fault> {
        let mut all = Vec::new();
        for (_, connection) in select(call)? {
            let mut consumers = HashMap::<u16, usize>::default();
            connection
                .consumers()
                .iter()
                .for_each(|each| *consumers.entry(each.channel).or_default() += 1);
            all.extend(connection.channels().into_iter().map(|record| Self {
                name: connection.channel_name(record.number),
                connection: connection.clone(),
                consumers: consumers.get(&record.number).copied().unwrap_or(0),
                record,
            }));
        }
        Ok(all)
    }

    fn json(&self, call: &Call, charts: &Charts<'_>) -> Value {
        let Self { name, connection, record, consumers } = self;
        let mut out = merged(
            whose(&call.api, connection),
            json!({
                "name": name,
                "number": record.number,
                "state": if connection.blocked.get() == 1 { "flow" } else { "running" },
                "connection_details": peer(connection),
                "consumer_count": consumers,
                "prefetch_count": record.prefetch.get(),
                "global_prefetch_count": record.shared_prefetch.get(),
                "confirm": record.unconfirmed().is_some(),
                "transactional": record.transactional.get() == 1,
                "messages_unacknowledged": record.unacknowledged.get(),
                "messages_unconfirmed": record.unconfirmed().unwrap_or(0),
            }),
        );
        charts.put_stats(
            &mut out,
            Subject::Channel(connection.id, record.number),
            Group::Traffic,
            &traffic(&record.counts()),
        );
        out
    }
}

pub async fn channels(call: Call) -> Answer {
    let (all, charts) = (Channel::select(&call)?, Charts::new(&call.api, &call.query)?);
    charts.check_list(call.query.shown_of(all.len()))?;
    call.query.list(all, |channel| &channel.name, |channel| channel.json(&call, &charts))
}

pub async fn channel(call: Call) -> Answer {
    let found =
        Channel::select(&call)?.into_iter().find(|channel| channel.name == call.path("channel"));
    let channel = found.ok_or_else(Fault::not_found)?;
    let own = channel
        .connection
        .consumers()
        .into_iter()
        .filter(|each| each.channel == channel.record.number);
    let consumers =
        describe_consumers(&call.api, own.map(|each| (channel.connection.clone(), each)).collect())
            .await;
    let details = json!({"consumer_details": consumers, "publishes": [], "deliveries": []});
    call.query
        .one(Some(merged(channel.json(&call, &Charts::new(&call.api, &call.query)?), details)))
}

pub(super) fn consumer(
    api: &Management,
    connection: &ConnectionRecord,
    consumer: &ConsumerRecord,
    (entry, figures): (&QueueEntry, &Figures),
) -> Value {
    let status = match figures.active_consumer {
        None => "up",
        Some(active) if active == consumer.id => "single_active",
        Some(_) => "waiting",
    };
    let channel = json!({
        "name": connection.channel_name(consumer.channel),
        "number": consumer.channel,
        "connection_name": connection.name(),
        "node": api.node(),
        "user": connection.user.name(),
    });
    json!({
        "consumer_tag": consumer.tag,
        "queue": {"name": entry.name, "vhost": entry.vhost},
        "channel_details": merged(peer(connection), channel),
        "ack_required": consumer.acknowledges,
        "exclusive": consumer.terms.exclusive,
        "prefetch_count": consumer.terms.prefetch.unwrap_or(0),
        "arguments": json_of(consumer.arguments.view()),
        "active": status != "waiting",
        "activity_status": status,
        "consumer_timeout": entry.rules().ack_timeout.unwrap_or(api.broker.settings.ack_timeout),
    })
}

async fn describe_consumers(
    api: &Management,
    mut all: Vec<(Arc<ConnectionRecord>, Arc<ConsumerRecord>)>,
) -> Vec<Value> {
    all.sort_unstable_by_key(|(_, each)| each.id);
    let entries = api.broker.inspect(|topology| {
        all.iter().filter_map(|(_, each)| topology.queue(each.queue).cloned()).collect()
    });
    let queues =
        HashMap::from_iter(api.measure(entries).await.into_iter().map(|queue| (queue.0.id, queue)));
    let described = all.iter().filter_map(|(connection, each)| {
        queues
            .get(&each.queue)
            .map(|(entry, figures)| consumer(api, connection, each, (entry, figures)))
    });
    described.collect()
}

pub async fn consumers(call: Call) -> Answer {
    let vhosts: foldhash::HashSet<_> = call.api.broker.inspect(|topology| {
        call.vhosts(topology, Call::watches).into_iter().map(|vhost| vhost.name.clone()).collect()
    });
    let connections =
        call.api.broker.census().connections.into_iter().filter(|it| vhosts.contains(&it.vhost));
    let all = connections.flat_map(|connection| {
        connection.consumers().into_iter().map(move |each| (connection.clone(), each))
    });
    call.query.values(describe_consumers(&call.api, all.collect()).await)
}
