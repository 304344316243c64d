//! `warren serve`: starts the engine and the front doors, and stops them on a signal.

mod cluster;
mod definitions;
mod doors;
mod listen;
mod settings;
mod tls;

use std::io::{self, IsTerminal, Write};
use std::net::TcpListener;
use std::time::Duration;

use anyhow::{anyhow, bail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tokio::runtime::{Builder, Handle};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use warren_engine::{Broker, ClusterConfig, Config, Credentials, EngineError};
use warren_store::StoreError;

use self::definitions::StartupDefinitions;
use self::doors::Doors;
pub use self::settings::{Settings, with_settings_file};

/// How long clients get to hear that the broker has stopped. Their messages are on disk by then.
const FAREWELL: Duration = Duration::from_secs(2);

pub fn run(settings: &Settings) -> anyhow::Result<()> {
    start_logging(settings.log_level);
    // Each connection takes a file descriptor, and the usual soft limit is 1,024.
    let most_files = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most_files, maximum: most_files }).ok();
    loop {
        let (cluster, for_peers) = settings.cluster.bind()?;
        let config = engine_config(settings, cluster)?;
        let Err(error) = serve_on_new_runtimes(settings, config.clone(), for_peers) else {
            return Ok(());
        };
        if !repair(&config, error.downcast()?)? {
            return Ok(());
        }
    }
}

/// Returns whether the node is to start again. It does not if it was told to stop meanwhile.
fn repair(config: &Config, error: EngineError) -> anyhow::Result<bool> {
    Builder::new_current_thread().enable_all().build()?.block_on(async {
        let mut signals = Signals::new()?;
        let repaired = tokio::select! {
            repaired = warren_engine::repair(config, error) => repaired,
            () = signals.told_to_stop() => return Ok(false),
        };
        match repaired {
            Err(error @ EngineError::Store(StoreError::Damaged { .. })) => {
                bail!("{error}. `warren verify --salvage` saves what can still be read")
            }
            other => Ok(other.map(|()| true)?),
        }
    })
}

fn serve_on_new_runtimes(
    settings: &Settings,
    config: Config,
    for_peers: Vec<TcpListener>,
) -> anyhow::Result<()> {
    // On a small machine, waking another thread costs more than a connection's work does.
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let threads = settings.connection_threads.map_or(cores.saturating_sub(2).min(8), usize::from);
    let engine = Builder::new_current_thread().enable_all().thread_name("store").build()?;
    let connections = (threads > 0)
        .then(|| {
            Builder::new_multi_thread()
                .worker_threads(threads)
                .enable_all()
                .thread_name("connections")
                .build()
        })
        .transpose()?;
    let for_connections = connections.as_ref().unwrap_or(&engine).handle();
    let result = engine.block_on(serve(settings, config, for_peers, for_connections));
    // After a fault, a thread may be stuck on the disk for good.
    engine.shutdown_background();
    result
}

struct Signals([Signal; 2]);

impl Signals {
    fn new() -> io::Result<Self> {
        Ok(Self([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]))
    }

    async fn told_to_stop(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

fn start_logging(level: LevelFilter) {
    // Raft's own errors reach the operator as the one line that the broker stops with.
    let raft_level = if level >= LevelFilter::DEBUG { LevelFilter::INFO } else { LevelFilter::OFF };
    let filter = Targets::new().with_default(level).with_target("openraft", raft_level);
    let lines =
        tracing_subscriber::fmt::layer().with_target(false).with_ansi(io::stderr().is_terminal());
    tracing_subscriber::registry()
        .with(filter)
        .with(lines.with_writer(io::stderr).log_internal_errors(false))
        .init();
}

async fn serve(
    settings: &Settings,
    config: Config,
    for_peers: Vec<TcpListener>,
    connections: &Handle,
) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let (tls, mut definitions) = (settings.tls.load()?, StartupDefinitions::read(settings)?);
    let webhook = settings.alert_webhook.as_deref().map(str::parse).transpose();
    let webhook = webhook.map_err(|problem| anyhow!("alert_webhook: {problem}"))?;
    // Before recovery, so that a client which comes early waits its turn instead of being refused.
    let doors = Doors::bind(settings, tls.clone(), &for_peers)?;
    let (places, is_alone) = (doors.urls(), config.cluster.is_none());
    let for_peers = for_peers.into_iter().map(tokio::net::TcpListener::from_std);
    let config = Config { listeners: doors.listening(), ..config };
    let (broker, mut engine) = Broker::start(config, for_peers.collect::<Result<_, _>>()?).await?;

    // A node of a cluster has to wait for a leader, and its operator must be able to see why.
    if is_alone {
        definitions.try_import(&broker).await?;
    }
    let (amqp, accepting) = doors.open(settings, &broker, connections)?;
    tokio::spawn(warren_http::watch_alerts(broker.clone(), webhook));
    tokio::spawn(tls::reload_on_hangup(tls, signal(SignalKind::hangup())?));
    let (version, folder) = (env!("CARGO_PKG_VERSION"), settings.data_dir.display());
    writeln!(
        io::stdout(),
        "Warren {version} is ready at {} with its data in {folder}",
        places.join(" ")
    )
    .ok();

    tokio::select! {
        ended = &mut engine => return Ok(ended??),
        Err(error) = definitions.finish(&broker) => return Err(error),
        () = signals.told_to_stop() => {}
    }
    info!("stopping");
    accepting.iter().for_each(|task| task.abort());
    tokio::select! {
        ((), ended) = async { tokio::join!(broker.stop(), engine) } => ended??,
        () = signals.told_to_stop() => bail!("interrupted while stopping; nothing confirmed is lost"),
    }
    tokio::time::timeout(FAREWELL, amqp.all_closed()).await.ok();
    info!("stopped");
    Ok(())
}

fn engine_config(settings: &Settings, cluster: Option<ClusterConfig>) -> anyhow::Result<Config> {
    let first_user = match (settings.default_user.clone(), settings.default_password.clone()) {
        (None, None) => Credentials::guest(),
        (Some(name), Some(password)) => Credentials { name, password: password.into() },
        _ => bail!(
            "WARREN_DEFAULT_USER and WARREN_DEFAULT_PASSWORD go together: set both or neither"
        ),
    };
    Ok(Config {
        node: settings.cluster.node(),
        cluster,
        data_dir: settings.data_dir.clone(),
        disk_watermark: settings.disk_watermark.map(|size| size.as_u64()),
        memory_watermark: settings.memory_watermark.map(|size| size.as_u64()),
        first_user,
        vhosts: settings.vhosts.clone(),
        listeners: Vec::new(),
    })
}
