//! Listening sockets, and the number of connections that they may accept.

use std::io;
use std::net::{Ipv4Addr, SocketAddr, TcpListener};
use std::sync::Arc;

use leveret_config::TcpOptions;
use socket2::{Domain, Socket, Type};
use tokio::sync::Semaphore;

/// Descriptors that connections may not take, so that storage can always open its files.
const RESERVED_DESCRIPTORS: u64 = 128;
const RESERVED_PER_SHARD: u64 = 8;
const PREPARED_DESCRIPTORS: u64 = 1 << 16;

pub(crate) fn bind(address: SocketAddr, options: TcpOptions) -> io::Result<TcpListener> {
    match listen(address, options) {
        // `[::]` means every interface, also on a machine without IPv6.
        Err(error)
            if address.is_ipv6()
                && address.ip().is_unspecified()
                && error.kind() != io::ErrorKind::AddrInUse =>
        {
            listen((Ipv4Addr::UNSPECIFIED, address.port()).into(), options)
        }
        bound => bound,
    }
}

/// Accepted sockets inherit the options.
fn listen(address: SocketAddr, options: TcpOptions) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_tcp_nodelay(options.nodelay)?;
    socket.set_keepalive(options.keepalive)?;
    options.send_buffer.map(|size| socket.set_send_buffer_size(size)).transpose()?;
    options.receive_buffer.map(|size| socket.set_recv_buffer_size(size)).transpose()?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(options.backlog.try_into().unwrap_or(i32::MAX))?;
    Ok(socket.into())
}

/// Raises the limit on open files as far as allowed, and returns a permit for each socket it fits.
/// Call it before any thread is started.
pub fn socket_permits(shards: usize) -> Arc<Semaphore> {
    let limit = rlimit::increase_nofile_limit(1 << 24).unwrap_or(1024);
    // With several threads, each doubling of Linux's table of descriptors stalls the one that
    // accepts for tens of milliseconds. Opening a high one now grows it for free.
    _ = rustix::io::fcntl_dupfd_cloexec(io::stderr(), limit.min(PREPARED_DESCRIPTORS) as i32 - 1);
    let reserved = (RESERVED_DESCRIPTORS + RESERVED_PER_SHARD * shards as u64).min(limit / 2);
    Arc::new(Semaphore::new((limit - reserved) as usize))
}
