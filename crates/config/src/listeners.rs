//! Where the node listens, and how.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::time::Duration;

use crate::draft::List;
use crate::error::Refusal;
use crate::syntax::Setting;
use crate::tls::{HANDSHAKE_TIMEOUT, LoginFrom, SanType, TlsDraft, TlsOptions};
use crate::{Config, TcpOptions};

pub(crate) const EVERY_INTERFACE: IpAddr = IpAddr::V6(Ipv6Addr::UNSPECIFIED);
/// Metrics need no login, so they leave the machine only if an address is configured.
const LOOPBACK: IpAddr = IpAddr::V4(Ipv4Addr::LOCALHOST);
pub(crate) const MANAGEMENT: SocketAddr = SocketAddr::new(EVERY_INTERFACE, 15672);
const MANAGEMENT_TLS: SocketAddr = SocketAddr::new(EVERY_INTERFACE, 15671);
pub(crate) const PROMETHEUS: SocketAddr = SocketAddr::new(LOOPBACK, 15692);
const PROMETHEUS_TLS: SocketAddr = SocketAddr::new(LOOPBACK, 15691);

/// The keys under each of these are those of the first.
pub(crate) const TLS_PREFIXES: [&str; 4] =
    ["ssl_options", "management.ssl", "management.listener.ssl_opts", "prometheus.ssl"];

#[derive(Clone, Debug, PartialEq)]
pub struct Listener {
    /// `[::]` stands for every interface, IPv4 included.
    pub address: SocketAddr,
    /// Whether nobody asked for it, so that the node may start without it if its port is taken.
    pub optional: bool,
    pub tcp: TcpOptions,
    pub tls: Option<TlsOptions>,
    pub proxy_protocol: bool,
    /// For the PROXY header and the TLS handshake together.
    pub handshake_timeout: Duration,
}

impl Listener {
    pub fn plain(address: SocketAddr) -> Self {
        Self {
            address,
            optional: false,
            tcp: TcpOptions::default(),
            tls: None,
            proxy_protocol: false,
            handshake_timeout: HANDSHAKE_TIMEOUT,
        }
    }

    pub(crate) fn by_default(address: SocketAddr) -> Self {
        Self { optional: true, ..Self::plain(address) }
    }
}

impl Config {
    /// Plain ones first.
    pub fn amqp_listeners(&self) -> Vec<Listener> {
        let plain = self.listeners.iter().map(|&address| (address, None));
        let tls = self.tls_listeners.iter().map(|&address| (address, self.tls.clone()));
        let listener = |(address, tls)| Listener {
            tls,
            tcp: self.tcp,
            proxy_protocol: self.proxy_protocol,
            handshake_timeout: self.tls_handshake_timeout,
            ..Listener::plain(address)
        };
        plain.chain(tls).map(listener).collect()
    }
}

#[derive(Default)]
pub(crate) struct HttpDraft {
    /// The first of its settings.
    mentioned: Option<Setting>,
    pub ip: Option<IpAddr>,
    pub port: Option<u16>,
    pub backlog: Option<u32>,
}

#[derive(Default)]
pub(crate) struct ListenersDraft {
    pub amqp: List<SocketAddr>,
    pub amqp_tls: List<SocketAddr>,
    pub login_from: LoginFrom,
    pub san_type: SanType,
    pub san_index: usize,
    pub legacy_is_tls: bool,
    pub no_plain_prometheus: bool,
    /// In the order of `HTTP_PREFIXES`.
    http: [HttpDraft; 5],
    /// In the order of `TLS_PREFIXES`.
    tls: [TlsDraft; 4],
}

const HTTP_PREFIXES: [&str; 5] =
    ["management.tcp", "management.ssl", "management.listener", "prometheus.tcp", "prometheus.ssl"];

fn position(prefixes: &[&str], setting: &Setting) -> usize {
    prefixes.iter().position(|prefix| setting.key.starts_with(prefix)).unwrap_or_default()
}

impl ListenersDraft {
    /// The HTTP listener that `setting` speaks of.
    pub fn http(&mut self, setting: &Setting) -> &mut HttpDraft {
        let draft = &mut self.http[position(&HTTP_PREFIXES, setting)];
        draft.mentioned.get_or_insert_with(|| setting.clone());
        draft
    }

    /// The TLS options that `setting` is one of.
    pub fn tls(&mut self, setting: &Setting) -> &mut TlsDraft {
        let draft = &mut self.tls[position(&TLS_PREFIXES, setting)];
        draft.mentioned.get_or_insert_with(|| setting.clone());
        draft
    }

    pub fn settle(self, config: &mut Config) -> Result<(), Refusal> {
        let notices = &mut config.notices;
        let login_from = match self.login_from {
            LoginFrom::AlternativeName(..) => {
                LoginFrom::AlternativeName(self.san_type, self.san_index)
            }
            other => other,
        };
        let [amqp_tls, management_tls, legacy_tls, prometheus_tls] = self.tls;
        let asks_for_tls = self.amqp_tls.first().cloned();
        config.tls_listeners = self.amqp_tls.settle(notices).unwrap_or_default();
        match asks_for_tls {
            Some(asks) => {
                config.tls = Some(amqp_tls.settle(TLS_PREFIXES[0], &asks, login_from, notices)?);
            }
            None => notices.extend(unused(&amqp_tls, "`listeners.ssl.default = 5671`")),
        }
        if let Some(listeners) = self.amqp.settle(notices) {
            config.listeners = listeners;
        }
        if !self.legacy_is_tls {
            notices.extend(unused(&legacy_tls, "`management.listener.ssl = true`"));
        }

        let handshake_timeout = config.tls_handshake_timeout;
        let mut settle = |http: HttpDraft, default: SocketAddr, tls: Option<(usize, TlsDraft)>| {
            let mentioned = http.mentioned.or_else(|| tls.as_ref()?.1.mentioned.clone());
            let Some(mentioned) = mentioned else { return Ok(None) };
            if http.ip.is_none() && default.ip() == LOOPBACK {
                notices.push(mentioned.notice("listens on loopback only, unless its `ip` is set"));
            }
            let tls =
                tls.map(|(at, tls)| tls.settle(TLS_PREFIXES[at], &mentioned, login_from, notices));
            let address = (http.ip.unwrap_or(default.ip()), http.port.unwrap_or(default.port()));
            let mut listener = Listener::plain(address.into());
            listener.tcp.backlog = http.backlog.unwrap_or(listener.tcp.backlog);
            Ok(Some(Listener { tls: tls.transpose()?, handshake_timeout, ..listener }))
        };
        let [management, secure_management, legacy, prometheus, secure_prometheus] = self.http;
        let management = [
            settle(management, MANAGEMENT, None)?,
            settle(legacy, MANAGEMENT, self.legacy_is_tls.then_some((2, legacy_tls)))?,
            settle(secure_management, MANAGEMENT_TLS, Some((1, management_tls)))?,
        ];
        // Any configured listener replaces the management API's default, but not Prometheus's.
        if management.iter().any(Option::is_some) {
            config.management.listeners = management.into_iter().flatten().collect();
        }
        let listeners = &mut config.prometheus.listeners;
        if self.no_plain_prometheus {
            listeners.clear();
        } else if let Some(configured) = settle(prometheus, PROMETHEUS, None)? {
            *listeners = vec![configured];
        }
        listeners.extend(settle(secure_prometheus, PROMETHEUS_TLS, Some((3, prometheus_tls)))?);
        Ok(())
    }
}

fn unused(options: &TlsDraft, listener: &str) -> Option<String> {
    Some(options.mentioned.as_ref()?.notice(format_args!("has no effect without {listener}")))
}
