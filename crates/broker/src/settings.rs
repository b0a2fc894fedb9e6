//! What the broker is told when it starts.

use leveret_queue::Windows;
use leveret_storage::Sizes;

use crate::Account;

#[derive(Clone, Debug)]
pub struct Settings {
    /// How many event loops share the queues.
    pub shards: usize,
    /// Created if it does not exist.
    pub default_vhost: String,
    pub accounts: Vec<Account>,
    pub max_message_size: usize,
    pub max_connections: Option<usize>,
    pub disk_free_limit: u64,
    /// The bytes of messages that each shard may hold in memory.
    pub cache_budget: u64,
    pub windows: Windows,
    pub sizes: Sizes,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            shards: 1,
            default_vhost: "/".into(),
            accounts: Vec::new(),
            max_message_size: 16 << 20,
            max_connections: None,
            disk_free_limit: 0,
            cache_budget: 64 << 20,
            windows: Windows::default(),
            sizes: Sizes::default(),
        }
    }
}
