//! Rates and the samples behind charts. Only changes are kept, so what is idle costs little.

use std::collections::VecDeque;

use foldhash::HashMap;
use leveret_broker::{Name, QueueId};
use serde_json::{Value, json};

use crate::Management;
use crate::call::Query;
use crate::fault::Fault;

/// In milliseconds.
pub(crate) const INTERVAL: u64 = 5000;
/// Up to each age in seconds, samples are this many seconds apart.
pub(crate) const RETENTION: [(u64, u64); 4] = [(600, 5), (3600, 60), (28_800, 600), (86_400, 1800)];
/// About 20 MB in all. The more is busy, the shorter the history of queues, exchanges and clients.
const MAX_SAMPLES: usize = 150_000;
const MAX_ASKED: u64 = 2000;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Subject {
    Node,
    Vhost(Name),
    Queue(QueueId),
    /// The virtual host, and the name.
    Exchange(Name, Name),
    Connection(u64),
    Channel(u64, u16),
}

/// Figures that are sampled together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Group {
    Depths,
    Traffic,
    Routing,
    Octets,
    Churn,
    Vitals,
}

impl Group {
    const ALL: [Self; 6] =
        [Self::Depths, Self::Traffic, Self::Routing, Self::Octets, Self::Churn, Self::Vitals];

    /// The prefix of the query's `_age` and `_incr`, and the figures' names.
    #[rustfmt::skip]
    fn names(self) -> (&'static str, &'static [&'static str]) {
        match self {
            Self::Depths => ("lengths", &["messages", "messages_ready", "messages_unacknowledged"]),
            // In the order of `Count`, and then their sum.
            Self::Traffic => ("msg_rates", &[
                "publish", "confirm", "return_unroutable", "drop_unroutable", "deliver", "deliver_no_ack",
                "get", "get_no_ack", "get_empty", "redeliver", "ack", "deliver_get",
            ]),
            Self::Routing => ("msg_rates", &["publish_in", "publish_out"]),
            Self::Octets => ("data_rates", &["recv_oct", "send_oct"]),
            Self::Churn => ("node_stats", &[
                "connection_created", "connection_closed", "channel_created", "channel_closed",
                "queue_declared", "queue_created", "queue_deleted",
            ]),
            Self::Vitals => ("node_stats", &["mem_used", "fd_used", "sockets_used", "disk_free"]),
        }
    }

    fn only_rises(self) -> bool {
        !matches!(self, Self::Depths | Self::Vitals)
    }
}

#[derive(Default)]
struct Series {
    /// Oldest first. Each holds until the next.
    samples: VecDeque<(u64, Box<[u64]>)>,
    /// Older ones have been dropped, so that before the first it was not zero but unknown.
    is_cut: bool,
    seen: u64,
}

impl Series {
    fn at(&self, time: u64) -> &[u64] {
        let index = self.samples.partition_point(|(taken, _)| *taken <= time);
        let sample = index
            .checked_sub(1)
            .or(self.is_cut.then_some(0))
            .and_then(|index| self.samples.get(index));
        sample.map_or(&[], |(_, values)| values)
    }

    fn thin(&mut self, now: u64, most: usize) {
        let mut later =
            Vec::from_iter(self.samples.iter().skip(1).map(|(time, _)| *time)).into_iter();
        self.samples.retain(|(time, _)| {
            let Some(next) = later.next() else { return true };
            let spacing = RETENTION.iter().find(|(age, _)| now.saturating_sub(next) <= age * 1000);
            self.is_cut |= spacing.is_none();
            spacing.is_some_and(|(_, seconds)| {
                time.div_ceil(seconds * 1000) != next.div_ceil(seconds * 1000)
            })
        });
        self.is_cut |= self.samples.drain(..self.samples.len().saturating_sub(most)).count() > 0;
    }
}

pub(crate) struct History {
    series: HashMap<(Subject, Group), Series>,
    /// The last two times of sampling.
    times: [u64; 2],
    most_each: usize,
}

impl History {
    pub fn new(now: u64) -> Self {
        Self { series: HashMap::default(), times: [now; 2], most_each: MAX_SAMPLES }
    }

    /// `fill` must report all that still exists.
    pub fn record(&mut self, now: u64, fill: impl FnOnce(&mut dyn FnMut(Subject, Group, &[u64]))) {
        self.times = [self.times[1], now];
        let mut changed = 0;
        fill(&mut |subject, group, values| {
            let most = if subject == Subject::Node { MAX_SAMPLES } else { self.most_each };
            let key = (subject, group);
            if values.iter().all(|&value| value == 0) && !self.series.contains_key(&key) {
                return;
            }
            let series = self.series.entry(key).or_default();
            series.seen = now;
            if series.samples.back().is_none_or(|(_, last)| **last != *values) {
                series.samples.reserve_exact(usize::from(series.samples.is_empty()));
                series.samples.push_back((now - now % INTERVAL, values.into()));
                series.thin(now, most);
            } else if series.samples.len() > most {
                series.thin(now, most);
            }
            changed += usize::from(series.samples.len() > 1);
        });
        self.series.retain(|_, series| series.seen == now);
        self.most_each = (MAX_SAMPLES / changed.max(1)).max(3);
    }
}

/// Puts figures, with their `_details`, into replies.
pub(crate) struct Charts<'a> {
    api: &'a Management,
    now: u64,
    /// By [`Group`]: the milliseconds between the samples that are asked for, and how many.
    asked: [Option<(u64, u64)>; 6],
}

impl<'a> Charts<'a> {
    pub fn new(api: &'a Management, query: &Query) -> Result<Self, Fault> {
        let mut asked = [None; 6];
        for group in Group::ALL {
            let (prefix, _) = group.names();
            let [age, step] =
                ["age", "incr"].map(|part| query.number::<u32>(&format!("{prefix}_{part}")));
            let Some((age, step)) = age?.map(u64::from).zip(step?.map(u64::from)) else { continue };
            let count = age.checked_div(step).filter(|&count| count <= MAX_ASKED);
            let count = count.ok_or_else(|| {
                Fault::bad(format_args!(
                    "{prefix}_age may be at most {MAX_ASKED} times {prefix}_incr"
                ))
            })?;
            asked[group as usize] = Some((step * 1000, count + 1));
        }
        Ok(Self { api, now: api.broker.clock.now(), asked })
    }

    /// `values` are the present sums over `subjects`.
    pub fn put(&self, out: &mut Value, subjects: &[Subject], group: Group, values: &[u64]) {
        let history = self.api.history.lock();
        let all = Vec::from_iter(
            subjects.iter().filter_map(|subject| history.series.get(&(subject.clone(), group))),
        );
        let at = |time, index: usize| {
            all.iter().filter_map(|series| series.at(time).get(index)).sum::<u64>()
        };
        let rate = |from: u64, to: u64, millis: u64| {
            let change = if group.only_rises() {
                to.saturating_sub(from) as f64
            } else {
                to as f64 - from as f64
            };
            (change * 10_000.0 / millis.max(1) as f64).round() / 10.0
        };
        let since = history.times[0];
        for (index, (name, &value)) in group.names().1.iter().zip(values).enumerate() {
            let mut details =
                json!({"rate": rate(at(since, index), value, self.now.saturating_sub(since))});
            if let Some((step, count)) = self.asked[group as usize] {
                let last = self.now - self.now % step;
                let time = |back: u64| last.saturating_sub(back * step);
                let samples = Vec::from_iter(
                    (0..count).map(|back| if back == 0 { value } else { at(time(back), index) }),
                );
                details["avg"] = (samples.iter().sum::<u64>() as f64 / count as f64).into();
                details["avg_rate"] =
                    rate(samples[count as usize - 1], value, (count - 1) * step).into();
                let shown = (0..)
                    .zip(samples)
                    .map(|(back, sample)| json!({"sample": sample, "timestamp": time(back)}));
                details["samples"] = shown.collect();
            }
            out[name] = value.into();
            out[format!("{name}_details")] = details;
        }
    }

    /// As in RabbitMQ, `message_stats` is there only once something has happened.
    pub fn put_stats(&self, out: &mut Value, subject: Subject, group: Group, values: &[u64]) {
        if values.iter().any(|&value| value > 0) {
            self.put(&mut out["message_stats"], &[subject], group, values);
        }
    }

    /// How many samples each item of a list would have, at most.
    pub fn check_list(&self, items: usize) -> Result<(), Fault> {
        let each = self.asked.iter().flatten().map(|(_, count)| *count).max().unwrap_or(0);
        if each * items as u64 > MAX_ASKED * 50 {
            return Err(Fault::bad("too many samples: ask for a page, or for one object"));
        }
        Ok(())
    }
}
