//! Where a listener listens.

use std::io;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs};
use std::str::FromStr;

use anyhow::Context;
use socket2::{Domain, Socket, Type};

/// Room for a whole fleet of workers that reconnect at once.
const BACKLOG: i32 = 4096;

#[derive(Debug, Clone)]
pub struct Listen(Vec<Place>);

/// One address as it was written, which needs one of its meanings to work.
#[derive(Debug, Clone)]
struct Place {
    addresses: Vec<SocketAddr>,
    takes_tls: bool,
}

pub struct Bound {
    pub socket: TcpListener,
    pub takes_tls: bool,
}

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
        let place = |written: &str| {
            let secured = written.strip_prefix("tls://");
            Ok(Place {
                addresses: resolve(secured.unwrap_or(written))?,
                takes_tls: secured.is_some(),
            })
        };
        text.split(',').map(str::trim).map(place).collect::<Result<_, _>>().map(Self)
    }
}

impl Listen {
    pub fn is_off(&self) -> bool {
        self.0.is_empty()
    }

    /// `what` names the protocol, for errors.
    pub fn bind(&self, what: &str) -> anyhow::Result<Vec<Bound>> {
        let has_ipv4 = self.0.iter().flat_map(|place| &place.addresses).any(SocketAddr::is_ipv4);
        let mut listeners = Vec::new();
        for Place { addresses, takes_tls } in &self.0 {
            let before = listeners.len();
            for &address in addresses {
                match bind(address, has_ipv4) {
                    Ok(socket) => listeners.push(Bound { socket, takes_tls: *takes_tls }),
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
