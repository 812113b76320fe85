//! Carries one connection from a guest to the API server.
//!
//! QEMU starts the provider's own binary for each, with the guest's end as its standard streams. So a kubelet keeps its
//! connections while the controller is down.

use std::{
    env,
    fs::File,
    io::{self, Read, Write},
    net::{Shutdown, TcpStream},
    os::fd::AsFd,
    path::Path,
    process::ExitCode,
    thread,
};

const SUBCOMMAND: &str = "qemu-relay";

/// If QEMU started this process as a relay, serves the connection and gives the exit code. Call it first in `main`.
pub fn run_if_asked() -> Option<ExitCode> {
    let mut arguments = env::args_os().skip(1);
    arguments.next().filter(|first| first == SUBCOMMAND)?;
    let address = arguments.next()?.into_string().ok()?;
    // No error is printed, because standard error is the guest's connection too.
    Some(serve(&address).map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

pub(crate) fn command_line(program: &Path, address: &str) -> Option<String> {
    shlex::try_join([program.to_str()?, SUBCOMMAND, address]).ok()
}

fn serve(address: &str) -> io::Result<()> {
    // `Stdout` would hold bytes back until a line ends.
    let to_guest = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    carry(io::stdin(), to_guest, TcpStream::connect(address)?)
}

/// Returns when either side has closed, so that no relay outlives its VM.
fn carry(mut from_guest: impl Read + Send + 'static, mut to_guest: impl Write, server: TcpStream) -> io::Result<()> {
    server.set_nodelay(true)?;
    let to_server = server.try_clone()?;
    thread::spawn(move || io::copy(&mut from_guest, &mut &to_server).and(to_server.shutdown(Shutdown::Both)));
    io::copy(&mut &server, &mut to_guest).map(drop)
}

#[cfg(test)]
mod tests {
    use std::{net::TcpListener, os::unix::net::UnixStream, thread::JoinHandle};

    use super::*;

    fn relayed() -> (UnixStream, TcpStream, JoinHandle<io::Result<()>>) {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let to_server = TcpStream::connect(listener.local_addr().unwrap()).unwrap();
        let (guest, ours) = UnixStream::pair().unwrap();
        let relay = thread::spawn(move || carry(ours.try_clone()?, ours, to_server));
        (guest, listener.accept().unwrap().0, relay)
    }

    fn assert_arrives(mut from: impl Write, mut at: impl Read) {
        let mut got = [0; 3];
        from.write_all(b"a\0b").and_then(|()| at.read_exact(&mut got)).unwrap();
        assert_eq!(&got, b"a\0b");
    }

    #[test]
    fn bytes_pass_both_ways_until_the_guest_goes() {
        let (guest, server, relay) = relayed();
        assert_arrives(&guest, &server);
        assert_arrives(&server, &guest);
        drop(guest);
        relay.join().unwrap().unwrap();
    }

    #[test]
    fn it_ends_when_the_server_closes_and_passes_on_its_last_words() {
        let (guest, server, relay) = relayed();
        assert_arrives(server, &guest);
        relay.join().unwrap().unwrap();
    }
}
