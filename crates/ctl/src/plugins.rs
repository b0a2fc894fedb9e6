//! The built-in features that can be switched off, under the names of RabbitMQ's plugins.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::Path;

use anyhow::{Context, Result};

/// In the data directory: the disabled plugins, one to a line.
pub const FILE: &str = "disabled_plugins";
pub const MANAGEMENT: &str = "rabbitmq_management";
pub const PROMETHEUS: &str = "rabbitmq_prometheus";
pub const EVENT_EXCHANGE: &str = "rabbitmq_event_exchange";
pub const AUTH_MECHANISM_SSL: &str = "rabbitmq_auth_mechanism_ssl";
const AGENT: &str = "rabbitmq_management_agent";
const WEB_DISPATCH: &str = "rabbitmq_web_dispatch";

#[derive(Debug)]
pub struct Plugin {
    pub name: &'static str,
    pub description: &'static str,
    pub exchange_type: Option<&'static str>,
    /// The plugins that are enabled with this one, and that take it with them when disabled.
    pub needs: &'static [&'static str],
}

const fn feature(
    name: &'static str,
    description: &'static str,
    needs: &'static [&'static str],
) -> Plugin {
    Plugin { name, description, exchange_type: None, needs }
}

const fn exchange(name: &'static str, description: &'static str, kind: &'static str) -> Plugin {
    Plugin { name, description, exchange_type: Some(kind), needs: &[] }
}

/// In order of name.
pub const ALL: &[Plugin] = &[
    feature(AUTH_MECHANISM_SSL, "Login by client certificate (EXTERNAL)", &[]),
    exchange("rabbitmq_consistent_hash_exchange", "Routing by a hash ring", "x-consistent-hash"),
    exchange("rabbitmq_delayed_message_exchange", "Routing after a delay", "x-delayed-message"),
    feature(EVENT_EXCHANGE, "The broker's events, on amq.rabbitmq.event", &[]),
    feature(MANAGEMENT, "The HTTP API's listeners", &[AGENT, WEB_DISPATCH]),
    feature(AGENT, "Needed by the HTTP API and by Prometheus", &[WEB_DISPATCH]),
    exchange("rabbitmq_message_deduplication", "Dropping duplicates", "x-message-deduplication"),
    feature(PROMETHEUS, "The listeners for Prometheus", &[AGENT, WEB_DISPATCH]),
    exchange("rabbitmq_random_exchange", "Routing to one binding at random", "x-random"),
    exchange("rabbitmq_sharding", "Routing by the remainder of a hash", "x-modulus-hash"),
    feature(WEB_DISPATCH, "Needed by every HTTP listener", &[]),
];

pub fn find(name: &str) -> Option<&'static Plugin> {
    ALL.iter().find(|plugin| plugin.name == name)
}

/// Which plugins are enabled: by default all, including those that a later version adds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Plugins {
    disabled: BTreeSet<&'static str>,
}

impl Plugins {
    pub fn load(data_dir: &Path) -> Result<Self> {
        let path = data_dir.join(FILE);
        let text = match fs::read_to_string(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => String::new(),
            outcome => outcome.with_context(|| format!("cannot read {}", path.display()))?,
        };
        let mut plugins = Self::default();
        for name in text.trim_start_matches('\u{feff}').split_whitespace() {
            let unknown = || format!("{} names the unknown plugin {name:?}", path.display());
            plugins.set(find(name).with_context(unknown)?, false);
        }
        Ok(plugins)
    }

    /// Replaces the file in one step, durably.
    pub fn save(&self, data_dir: &Path) -> Result<()> {
        let path = data_dir.join(FILE);
        let write = || {
            let mut file = tempfile::NamedTempFile::new_in(data_dir)?;
            self.disabled.iter().try_for_each(|name| writeln!(file, "{name}"))?;
            // Root may be the one who writes it, and the node must still read it.
            let _ = fchown(&file, Some(fs::metadata(data_dir)?.uid()), None);
            file.as_file().sync_all()?;
            file.persist(&path)?;
            File::open(data_dir)?.sync_all()
        };
        write().with_context(|| format!("cannot write {}", path.display()))
    }

    pub fn is_enabled(&self, name: &str) -> bool {
        find(name).is_some() && !self.disabled.contains(name)
    }

    /// Also enables what the plugin needs, or disables what needs it.
    pub fn set(&mut self, plugin: &Plugin, enabled: bool) {
        if enabled {
            self.disabled.retain(|name| *name != plugin.name && !plugin.needs.contains(name));
        } else {
            let dependants = ALL.iter().filter(|other| other.needs.contains(&plugin.name));
            self.disabled.extend(dependants.map(|other| other.name).chain([plugin.name]));
        }
    }

    pub fn disabled_exchange_types(&self) -> impl Iterator<Item = &'static str> {
        self.disabled.iter().filter_map(|name| find(name)?.exchange_type)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn needs_are_followed_both_ways_and_survive_saving() {
        let directory = tempfile::tempdir().unwrap();
        let mut plugins = Plugins::load(directory.path()).unwrap();
        assert!(ALL.iter().all(|plugin| plugins.is_enabled(plugin.name)));
        plugins.set(find(WEB_DISPATCH).unwrap(), false);
        assert_eq!(plugins.disabled, [MANAGEMENT, AGENT, PROMETHEUS, WEB_DISPATCH].into());
        plugins.set(find(MANAGEMENT).unwrap(), true);
        assert_eq!(plugins.disabled, [PROMETHEUS].into());
        plugins.save(directory.path()).unwrap();
        assert_eq!(Plugins::load(directory.path()).unwrap(), plugins);
    }

    #[test]
    fn an_edited_file_loads_or_names_the_cause() {
        let directory = tempfile::tempdir().unwrap();
        let load = |text| {
            fs::write(directory.path().join(FILE), text).unwrap();
            Plugins::load(directory.path())
        };
        let plugins = load("\u{feff}rabbitmq_sharding\r\n\r\n").unwrap();
        assert_eq!(Vec::from_iter(plugins.disabled_exchange_types()), ["x-modulus-hash"]);
        assert!(load("sharding").unwrap_err().to_string().contains("unknown plugin \"sharding\""));
    }
}
