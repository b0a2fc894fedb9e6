//! Users, virtual hosts and limits, and the checks on an administrator's commands.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::refusal::check_length;
use crate::{Command, Name, Permissions, Refusal, RefusalKind, Topology};

const QUEUE_TYPES: [&str; 3] = ["classic", "quorum", "stream"];
/// For a description, a list of tags or a global parameter.
const MAX_TEXT: usize = 64 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Account {
    /// Without one, no password lets the user in.
    pub password: Option<PasswordHash>,
    pub tags: Vec<Name>,
    pub limits: Limits,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum HashAlgorithm {
    #[default]
    Sha256,
    Sha512,
    Md5,
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct PasswordHash {
    pub algorithm: HashAlgorithm,
    /// Four bytes of salt, then the hash of the salt and the password.
    pub bytes: Box<[u8]>,
}

impl fmt::Debug for PasswordHash {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("[redacted]")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum LimitKind {
    #[serde(rename = "max-connections")]
    Connections,
    /// Of a user.
    #[serde(rename = "max-channels")]
    Channels,
    /// Of a virtual host.
    #[serde(rename = "max-queues")]
    Queues,
}

/// A negative number is no limit.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Limits(pub BTreeMap<LimitKind, i64>);

impl Limits {
    /// The limit, if `count` leaves no room for one more.
    pub fn reached(&self, kind: LimitKind, count: usize) -> Option<i64> {
        self.0.get(&kind).copied().filter(|&limit| (0..=count as i64).contains(&limit))
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct VhostSpec {
    pub description: String,
    pub tags: Vec<Name>,
    pub default_queue_type: Option<Name>,
    pub protected: bool,
    pub limits: Limits,
}

/// Its value, as JSON.
pub type GlobalParameter = Box<str>;

fn refuse<T>(text: impl fmt::Display) -> Result<T, Refusal> {
    Err(RefusalKind::PreconditionFailed.because(text))
}

fn check_name(what: &str, name: &str) -> Result<(), Refusal> {
    if name.is_empty() {
        refuse(format_args!("{what} must not be empty"))
    } else {
        check_length(what, name)
    }
}

fn check_text(what: &str, len: usize) -> Result<(), Refusal> {
    if len > MAX_TEXT {
        refuse(format_args!("{what} is over {MAX_TEXT} bytes long"))
    } else {
        Ok(())
    }
}

fn check_details(tags: &[Name], limits: &Limits, foreign: LimitKind) -> Result<(), Refusal> {
    if limits.0.contains_key(&foreign) {
        return refuse("max-channels is a limit of users, and max-queues one of virtual hosts");
    }
    check_text("the list of tags", tags.iter().map(|tag| tag.len() + 1).sum())
}

impl Topology {
    /// For a command that an administrator has spelt out, rather than one that another check made.
    pub fn check_administration(&self, command: &Command) -> Result<(), Refusal> {
        let find_vhost = |name: &str| {
            self.vhost(name)
                .ok_or_else(|| RefusalKind::NotFound.because(format_args!("no vhost '{name}'")))
        };
        let find_both = |vhost: &str, user: &str| match self.user(user) {
            Some(_) => find_vhost(vhost).map(drop),
            None => Err(RefusalKind::NotFound.because(format_args!("no user '{user}'"))),
        };
        match command {
            Command::PutVhost { name, spec } => {
                check_name("a vhost's name", name)?;
                check_text("the description", spec.description.len())?;
                if let Some(kind) =
                    spec.default_queue_type.as_deref().filter(|kind| !QUEUE_TYPES.contains(kind))
                {
                    return refuse(format_args!("unknown default queue type '{kind}'"));
                }
                check_details(&spec.tags, &spec.limits, LimitKind::Channels)
            }
            Command::DeleteVhost { name } if find_vhost(name)?.spec.protected => {
                refuse(format_args!(
                    "Refusing to delete virtual host '{name}' because it is protected from deletion"
                ))
            }
            Command::SetUser { name, account: Some(account) } => {
                check_name("a user's name", name)?;
                check_details(&account.tags, &account.limits, LimitKind::Queues)
            }
            Command::SetPermissions { vhost, user, permissions } => {
                find_both(vhost, user)?;
                let Some(Permissions { configure, write, read }) = permissions else {
                    return Ok(());
                };
                [configure, write, read]
                    .iter()
                    .try_for_each(|pattern| pattern.check().or_else(refuse))
            }
            Command::SetTopicPermissions { vhost, user, exchange, permissions } => {
                find_both(vhost, user)?;
                check_length("an exchange's name", exchange)?;
                let mut patterns = permissions.iter().flat_map(|each| each.compile(vhost, user));
                patterns.try_for_each(|pattern| pattern.check().or_else(refuse))
            }
            Command::SetPolicy { vhost, kind, name, policy } => {
                find_vhost(vhost)?;
                check_name("a policy's name", name)?;
                let checked = policy.iter().try_for_each(|policy| policy.check(*kind));
                checked.or_else(|fault| refuse(format_args!("Validation failed\n\n{fault}\n")))
            }
            Command::SetGlobalParameter { name, value } => {
                check_name("a parameter's name", name)?;
                check_text("the value", value.as_deref().map_or(0, str::len))
            }
            _ => Ok(()),
        }
    }
}
