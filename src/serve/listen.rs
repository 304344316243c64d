//! Where a listener listens.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::str::FromStr;

use anyhow::Context;
use socket2::{Domain, Socket, Type};

/// Room for a whole fleet of workers that reconnect at once.
const BACKLOG: i32 = 4096;

/// Each inner list is one address as it was written, and needs one of its members to work.
#[derive(Debug, Clone)]
pub struct Listen(Vec<Vec<SocketAddr>>);

impl FromStr for Listen {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("off") {
            return Ok(Self(Vec::new()));
        }
        let resolve = |address: &str| match address.parse::<u16>() {
            Ok(port) => {
                Ok(vec![(Ipv4Addr::LOCALHOST, port).into(), (Ipv6Addr::LOCALHOST, port).into()])
            }
            Err(_) => address
                .to_socket_addrs()
                .map(|found| Vec::from_iter(found.collect::<std::collections::BTreeSet<_>>()))
                .map_err(|error| format!("expected HOST:PORT, a port or `off`: {error}")),
        };
        text.split(',').map(str::trim).map(resolve).collect::<Result<_, _>>().map(Self)
    }
}

impl Listen {
    pub fn is_off(&self) -> bool {
        self.0.is_empty()
    }

    /// `what` names the protocol, for errors.
    pub fn bind(&self, what: &str) -> anyhow::Result<Vec<TcpListener>> {
        let has_ipv4 = self.0.iter().flatten().any(SocketAddr::is_ipv4);
        let mut listeners = Vec::new();
        for addresses in &self.0 {
            let before = listeners.len();
            for &address in addresses {
                match bind(address, has_ipv4) {
                    Ok(listener) => listeners.push(listener),
                    // Many containers have no IPv6, not even on loopback.
                    Err(error)
                        if error.kind() != io::ErrorKind::AddrInUse
                            && address.is_ipv6()
                            && listeners.len() > before => {}
                    Err(error) => {
                        return Err(error)
                            .with_context(|| format!("cannot listen for {what} on {address}"));
                    }
                }
            }
        }
        Ok(listeners)
    }
}

fn bind(address: SocketAddr, only_v6: bool) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    socket.set_reuse_address(true)?;
    if address.is_ipv6() {
        socket.set_only_v6(only_v6)?;
    }
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(BACKLOG)?;
    Ok(socket.into())
}
