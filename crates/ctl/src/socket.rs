//! Both ends of the control socket, on which a node serves its API without a login.

use std::fs::{self, DirBuilder, File, Permissions};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt, symlink};
use std::os::unix::net::{SocketAddr, UnixListener, UnixStream};
use std::path::Path;

/// The socket's name in the data directory.
pub const NAME: &str = "control.sock";

/// Replaces any socket left by an earlier node, so the caller must hold the directory's lock.
pub fn listen(data_dir: &Path) -> io::Result<UnixListener> {
    // The socket is born with the umask's mode, so it is born where nobody else can reach it.
    let private = data_dir.join("control.new");
    match fs::remove_dir_all(&private) {
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => DirBuilder::new().mode(0o700).create(&private)?,
    }
    let listener = with_address(&private, UnixListener::bind_addr)?;
    fs::set_permissions(private.join(NAME), Permissions::from_mode(0o600))?;
    fs::rename(private.join(NAME), data_dir.join(NAME))?;
    fs::remove_dir(&private)?;
    Ok(listener)
}

pub fn connect(data_dir: &Path) -> io::Result<UnixStream> {
    with_address(data_dir, UnixStream::connect_addr)
}

/// An address holds about 100 bytes, so a directory with a longer path is reached by an alias.
fn with_address<T>(directory: &Path, open: fn(&SocketAddr) -> io::Result<T>) -> io::Result<T> {
    let address = |directory: &Path| SocketAddr::from_pathname(directory.join(NAME));
    if let Ok(address) = address(directory) {
        open(&address)
    } else if cfg!(target_os = "linux") {
        let handle = File::open(directory)?;
        open(&address(format!("/proc/self/fd/{}", handle.as_raw_fd()).as_ref())?)
    } else {
        let scratch = tempfile::tempdir()?;
        let alias = scratch.path().join("d");
        symlink(std::path::absolute(directory)?, &alias)?;
        open(&address(&alias)?)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_private_socket_replaces_a_stale_one_however_long_the_path() {
        let root = tempfile::tempdir().unwrap();
        for directory in [root.path().join("d"), root.path().join("d".repeat(200))] {
            fs::create_dir_all(directory.join("control.new/left-by-a-crash")).unwrap();
            drop(listen(&directory).unwrap());
            assert_eq!(connect(&directory).unwrap_err().kind(), io::ErrorKind::ConnectionRefused);

            let listener = listen(&directory).unwrap();
            let _client = connect(&directory).unwrap();
            listener.accept().unwrap();
            let mode = fs::metadata(directory.join(NAME)).unwrap().permissions().mode();
            assert_eq!(mode & 0o777, 0o600);
            assert_eq!(fs::read_dir(&directory).unwrap().count(), 1);
        }
    }
}
