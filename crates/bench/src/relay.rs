//! The least a broker could do: copy the bytes of one socket to another.

use std::io::{self, ErrorKind, Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::thread;
use std::time::Duration;

/// How soon the consumer's last bytes are taken once the publisher has fallen silent.
const LULL: Duration = Duration::from_millis(100);

/// Returns a publisher's socket and a consumer's. The relay's thread ends when they close.
pub fn start() -> io::Result<(TcpStream, TcpStream)> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?;
    let connect = || -> io::Result<_> {
        Ok((TcpStream::connect(listener.local_addr()?)?, listener.accept()?.0))
    };
    let (publisher, from) = connect()?;
    let (consumer, to) = connect()?;
    from.set_read_timeout(Some(LULL))?;
    to.set_nodelay(true)?;
    thread::Builder::new().name("relay".into()).spawn(move || relay(from, to))?;
    Ok((publisher, consumer))
}

fn relay(mut from: TcpStream, mut to: TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 256 * 1024];
    loop {
        match from.read(&mut buffer) {
            Ok(0) => return Ok(()),
            Ok(count) => to.write_all(&buffer[..count])?,
            Err(error) if matches!(error.kind(), ErrorKind::WouldBlock | ErrorKind::TimedOut) => {}
            Err(error) => return Err(error),
        }
        // Acks are dropped in passing: waking up for them would raise the floor.
        to.set_nonblocking(true)?;
        _ = to.read(&mut buffer);
        to.set_nonblocking(false)?;
    }
}
