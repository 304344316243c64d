//! The settings that make a node one of a cluster.

use std::collections::BTreeMap;
use std::net::TcpListener;

use anyhow::{Context, Result, bail, ensure};
use clap::Args;
use tracing::warn;
use warren_engine::ClusterConfig;

use super::listen::Listen;

/// A shorter secret can be found by anyone who can connect, and has a few graphics cards.
const GOOD_SECRET_LEN: usize = 16;

#[derive(Args)]
#[group(skip)]
pub struct ClusterSettings {
    /// This node's name in its cluster [default: the host's name]
    #[arg(long, env = "WARREN_NODE", value_name = "NAME", value_parser = parse_name)]
    node: Option<String>,

    /// Where other nodes connect [default: this node's address in --peers; without that, off]
    #[arg(long, env = "WARREN_CLUSTER_LISTEN", value_name = "ADDR")]
    cluster_listen: Option<Listen>,

    /// The cluster's nodes, this one too, as NAME=HOST:PORT with commas between
    #[arg(long, env = "WARREN_PEERS", value_name = "NODES", value_parser = parse_peers)]
    peers: Option<BTreeMap<String, String>>,

    /// The same on every node. Other users of the machine can see a flag, so prefer the variable
    #[arg(long, env = "WARREN_CLUSTER_SECRET", value_name = "SECRET")]
    #[arg(hide_env_values = true, hide_default_value = true)]
    cluster_secret: Option<String>,
}

fn parse_name(text: &str) -> Result<String> {
    let name = text.trim();
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.@".contains(c);
    ensure!(
        (1..=255).contains(&name.len()) && name.chars().all(is_allowed),
        "{name:?} is not a node's name, which has up to 255 letters, digits and `-_.@`"
    );
    Ok(name.into())
}

fn parse_peers(text: &str) -> Result<BTreeMap<String, String>> {
    let mut peers = BTreeMap::new();
    for peer in text.split([',', '\n']).map(str::trim).filter(|peer| !peer.is_empty()) {
        let has_port = |address: &str| {
            address.rsplit_once(':').is_some_and(|(host, port)| {
                !host.is_empty() && !host.contains([' ', '/', '=']) && port.parse::<u16>().is_ok()
            })
        };
        let parts = peer.split_once('=').map(|(name, address)| (name, address.trim()));
        let (name, address) = parts
            .filter(|(_, address)| has_port(address))
            .with_context(|| format!("expected NAME=HOST:PORT, not {peer:?}"))?;
        ensure!(peers.values().all(|other| other != address), "two nodes are at {address}");
        let is_new = peers.insert(parse_name(name)?, address.to_owned()).is_none();
        ensure!(is_new, "two nodes are named {:?}", name.trim());
    }
    Ok(peers)
}

fn host_name() -> String {
    rustix::system::uname().nodename().to_string_lossy().into()
}

impl ClusterSettings {
    pub fn node(&self) -> String {
        self.node.clone().unwrap_or_else(host_name)
    }

    /// `None` for a lone node.
    pub fn bind(&self) -> Result<(Option<ClusterConfig>, Vec<TcpListener>)> {
        let (node, mut peers) = (self.node(), self.peers.clone().unwrap_or_default());
        let names = Vec::from_iter(peers.keys().cloned());
        let own = peers.remove(&node);
        let listen = match (&self.cluster_listen, &own) {
            (_, None) if !peers.is_empty() => {
                bail!(
                    "this node is named {node:?}, and --peers has only {names:?}: set --node to one of them"
                )
            }
            (Some(listen), Some(_)) if listen.is_off() => bail!("--peers needs a cluster listener"),
            (Some(listen), _) if !listen.is_off() => listen.clone(),
            (_, Some(own)) => {
                own.parse().map_err(anyhow::Error::msg).context("bad address in --peers")?
            }
            _ => return Ok((None, Vec::new())),
        };
        // A secret that comes from a file often ends in a line break on one node and not on another.
        let secret =
            self.cluster_secret.as_deref().map(str::trim).filter(|secret| !secret.is_empty());
        let secret = secret.context(
            "a cluster needs a secret: set WARREN_CLUSTER_SECRET to the same long random text on every node",
        )?;
        if secret.len() < GOOD_SECRET_LEN {
            warn!(
                "the cluster secret is short enough to guess; `openssl rand -hex 32` makes a good one"
            );
        }
        // Nodes always speak TLS, with a key of their own.
        let listeners = Vec::from_iter(listen.bind("other nodes")?.into_iter().map(|it| it.socket));
        let bound = listeners[0].local_addr()?;
        let address = own.unwrap_or_else(|| match bound.ip().is_unspecified() {
            true => format!("{}:{}", host_name(), bound.port()),
            false => bound.to_string(),
        });
        Ok((Some(ClusterConfig { secret: secret.into(), address, peers }), listeners))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn peers_may_be_spaced_and_broken_over_lines() {
        let expected = [("a", "10.0.0.1:7000"), ("b", "[::1]:7000"), ("c", "c.warren.svc:7000")];
        let expected = expected.map(|(name, address)| (name.into(), address.into())).into();
        let typed = " a = 10.0.0.1:7000, b=[::1]:7000\r\nc=c.warren.svc:7000,";
        assert_eq!(parse_peers(typed).unwrap(), expected);
    }

    #[test]
    fn a_slip_in_peers_is_named() {
        for (typed, words) in [
            ("a=h:1,b=h", "not \"b=h\""),
            ("h:1", "NAME=HOST:PORT"),
            ("a=h:1 b=h:2", "NAME=HOST:PORT"),
            ("a=h:1,a=h:2", "two nodes are named \"a\""),
            ("a=h:1,b=h:1", "two nodes are at h:1"),
            ("a b=h:1", "not a node's name"),
        ] {
            let error = parse_peers(typed).unwrap_err().to_string();
            assert!(error.contains(words), "{typed}: {error}");
        }
    }
}
