//! The header, of version 1 or 2, in which a proxy says who its client is.

use std::io;

use proxy_header::{Error, ParseConfig, ProxiedAddress, ProxyHeader};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

const LONGEST_HEADER: usize = 4096;

/// Takes the header from the socket, and no byte beyond it. `None` means that the proxy speaks for
/// itself, as in a health check.
pub(crate) async fn read_header(socket: &mut TcpStream) -> io::Result<Option<ProxiedAddress>> {
    let mut bytes = vec![0; LONGEST_HEADER];
    let mut taken = 0;
    while taken < LONGEST_HEADER {
        let seen = taken + socket.peek(&mut bytes[taken..]).await?;
        if seen == taken {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        let config = ParseConfig { include_tlvs: false, ..ParseConfig::default() };
        let (end, found) = match ProxyHeader::parse(&bytes[..seen], config) {
            Ok((header, len)) => (len, Some(header.proxied_address().cloned())),
            Err(Error::BufferTooShort) => (seen, None),
            Err(_) => return Err(io::Error::other("it does not start with a valid PROXY header")),
        };
        socket.read_exact(&mut bytes[taken..end.max(taken)]).await?;
        if let Some(address) = found {
            return Ok(address);
        }
        taken = end;
    }
    Err(io::Error::other(format!("its PROXY header is longer than {LONGEST_HEADER} bytes")))
}
