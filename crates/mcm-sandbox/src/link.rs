//! A network path that can fail.

use std::net::Ipv4Addr;

use tokio::io::{self, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::{Result, loopback};

/// A TCP relay from one loopback port to another. Dropping it closes every connection.
#[derive(Debug)]
pub struct Link {
    port: u16,
    state: watch::Sender<State>,
}

/// Failures are counted so that a connection notices one even if the link has healed by the time it looks.
#[derive(Clone, Copy, Debug, Default)]
struct State {
    mode: Mode,
    cuts: u64,
    black_holes: u64,
}

#[derive(Clone, Copy, Debug, Default)]
enum Mode {
    #[default]
    Open,
    Cut,
    BlackHole,
}

impl Link {
    /// Starts relaying to `upstream_port`.
    pub async fn to(upstream_port: u16) -> Result<Self> {
        let (listener, port) = loopback::listen().await?;
        let (state, observed) = watch::channel(State::default());
        tokio::spawn(accept(listener, upstream_port, observed));
        Ok(Self { port, state })
    }

    /// The port to connect to in place of the upstream one.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// Closes every connection, and each new one at once: a failure that both ends notice.
    pub fn cut(&self) {
        self.state.send_modify(|state| *state = State { mode: Mode::Cut, cuts: state.cuts + 1, ..*state });
    }

    /// Keeps connections open, old and new, but passes nothing on: a failure that only a timeout reveals.
    pub fn black_hole(&self) {
        self.state.send_modify(|state| {
            *state = State { mode: Mode::BlackHole, black_holes: state.black_holes + 1, ..*state }
        });
    }

    /// Lets new connections through. Black-holed ones stay silent, as behind a firewall that has forgotten them.
    pub fn heal(&self) {
        self.state.send_modify(|state| state.mode = Mode::Open);
    }
}

async fn accept(listener: TcpListener, upstream_port: u16, mut state: watch::Receiver<State>) {
    loop {
        tokio::select! {
            Ok((client, _)) = listener.accept() => {
                tokio::spawn(relay(client, upstream_port, state.clone()));
            }
            changed = state.changed() => if changed.is_err() { return },
        }
    }
}

async fn relay(mut client: TcpStream, upstream_port: u16, mut state: watch::Receiver<State>) -> io::Result<()> {
    let start = *state.borrow();
    // Held to the end, so that the server does not learn of a black hole either.
    let mut server;
    match start.mode {
        Mode::Cut => return Ok(()),
        Mode::BlackHole => {}
        Mode::Open => {
            server = TcpStream::connect((Ipv4Addr::LOCALHOST, upstream_port)).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::select! {
                biased;
                _ = state.wait_for(|now| now.cuts > start.cuts || now.black_holes > start.black_holes) => {}
                copied = copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
            }
        }
    }
    // An error means that the link was dropped, which ends the connection as a cut does.
    let _ = state.wait_for(|now| now.cuts > start.cuts).await;
    Ok(())
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use tokio::io::{AsyncReadExt, AsyncWriteExt};

    use super::*;

    #[derive(Debug, PartialEq)]
    enum Ping {
        Echoed,
        Closed,
        Silent,
    }

    async fn link_to_echo_server() -> Link {
        let (listener, port) = loopback::listen().await.unwrap();
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                tokio::spawn(async move {
                    let (mut reader, mut writer) = stream.split();
                    io::copy(&mut reader, &mut writer).await
                });
            }
        });
        Link::to(port).await.unwrap()
    }

    async fn connect(link: &Link) -> TcpStream {
        TcpStream::connect((Ipv4Addr::LOCALHOST, link.port())).await.unwrap()
    }

    async fn ping(stream: &mut TcpStream) -> Ping {
        let exchange = async {
            stream.write_u8(1).await?;
            stream.read_u8().await
        };
        match tokio::time::timeout(Duration::from_secs(1), exchange).await {
            Ok(Ok(_)) => Ping::Echoed,
            Ok(Err(_)) => Ping::Closed,
            Err(_) => Ping::Silent,
        }
    }

    #[tokio::test]
    async fn a_cut_closes_old_and_new_connections_until_healed() {
        let link = link_to_echo_server().await;
        let mut old = connect(&link).await;
        assert_eq!(ping(&mut old).await, Ping::Echoed);

        link.cut();
        assert_eq!(ping(&mut old).await, Ping::Closed);
        assert_eq!(ping(&mut connect(&link).await).await, Ping::Closed);

        link.heal();
        assert_eq!(ping(&mut connect(&link).await).await, Ping::Echoed);
    }

    #[tokio::test]
    async fn a_black_holed_connection_stays_silent_after_the_link_heals() {
        let link = link_to_echo_server().await;
        let mut old = connect(&link).await;
        assert_eq!(ping(&mut old).await, Ping::Echoed);

        link.black_hole();
        assert_eq!(ping(&mut connect(&link).await).await, Ping::Silent);

        link.heal();
        assert_eq!(ping(&mut old).await, Ping::Silent);
        assert_eq!(ping(&mut connect(&link).await).await, Ping::Echoed);
    }
}
