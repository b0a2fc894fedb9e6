//! Who may log in.

use std::fmt;
use std::net::IpAddr;

use subtle::ConstantTimeEq;

use crate::{Broker, Name, Refusal, RefusalKind};

#[derive(Clone)]
pub struct Account {
    pub name: String,
    pub password: String,
    pub loopback_only: bool,
}

impl fmt::Debug for Account {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Account").field("name", &self.name).finish_non_exhaustive()
    }
}

/// Proof of a login.
#[derive(Clone, Debug)]
pub struct User {
    pub(crate) name: Name,
}

impl Broker {
    /// `peer` is the client's address. The refusal is for the log: tell the client less.
    pub fn authenticate(
        &self,
        name: &[u8],
        password: &[u8],
        peer: IpAddr,
    ) -> Result<User, Refusal> {
        let refuse = |why| {
            let name = String::from_utf8_lossy(&name[..name.len().min(255)]);
            RefusalKind::AccessRefused.because(format_args!("user {name:?} {why}"))
        };
        let account = self.settings.accounts.iter().find(|account| account.name.as_bytes() == name);
        let account = account
            .filter(|account| account.password.as_bytes().ct_eq(password).into())
            .ok_or_else(|| refuse("gave invalid credentials"))?;
        if account.loopback_only && !peer.to_canonical().is_loopback() {
            return Err(refuse("can only connect via localhost"));
        }
        Ok(User { name: account.name.as_str().into() })
    }
}
