//! The settings of `warren serve`. Each is a flag, a variable and a key in a TOML file, in that
//! order of precedence, and all three come from its one definition here.

use std::num::{NonZeroU16, NonZeroUsize};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, fs};

use anyhow::{Context, anyhow, bail};
use bytesize::ByteSize;
use clap::builder::NonEmptyStringValueParser;
use clap::error::ContextKind;
use clap::{Arg, Args, Command};
use toml::de::{DeTable, DeValue};
use tracing::level_filters::LevelFilter;

use super::cluster::ClusterSettings;
use super::listen::Listen;
use super::tls::TlsSettings;

/// The most that RabbitMQ can be set to, and so the most that any program depends on.
const LARGEST_MESSAGE: ByteSize = ByteSize::mib(512);

#[derive(Args)]
pub struct Settings {
    /// A TOML file of settings, named as the flags are: `data_dir = "/var/lib/warren"`
    #[arg(long, env = "WARREN_CONFIG", value_name = "FILE")]
    config: Option<PathBuf>,

    /// Where queues and messages are kept
    #[arg(long, env = "WARREN_DATA_DIR", value_name = "DIR", default_value = "./warren-data")]
    pub data_dir: PathBuf,

    /// HOST:PORT, a port on loopback, several of these with commas between, or `off`. With `tls://` in front, an address takes TLS
    #[arg(long, env = "WARREN_AMQP_LISTEN", value_name = "ADDR", default_value = "5672")]
    pub amqp_listen: Listen,

    /// The same, for the HTTP API
    #[arg(long, env = "WARREN_HTTP_LISTEN", value_name = "ADDR", default_value = "15672")]
    pub http_listen: Listen,

    /// The same, for the SQS API [default: 9324, unless that is taken]
    #[arg(long, env = "WARREN_SQS_LISTEN", value_name = "ADDR")]
    pub sqs_listen: Option<Listen>,

    /// Where Prometheus's metrics are served with no login
    #[arg(long, env = "WARREN_METRICS_LISTEN", value_name = "ADDR", default_value = "off")]
    pub metrics_listen: Listen,

    #[command(flatten)]
    pub tls: TlsSettings,

    #[command(flatten)]
    pub cluster: ClusterSettings,

    /// The administrator that a new data folder gets instead of guest
    #[arg(long, env = "WARREN_DEFAULT_USER", value_name = "NAME", value_parser = NonEmptyStringValueParser::new())]
    pub default_user: Option<String>,

    /// That user's password. Other users of the machine can see a flag, so prefer the variable
    #[arg(
        long,
        env = "WARREN_DEFAULT_PASSWORD",
        hide_env_values = true,
        hide_default_value = true
    )]
    #[arg(value_name = "PASSWORD", value_parser = NonEmptyStringValueParser::new())]
    pub default_password: Option<String>,

    /// Virtual hosts to make besides `/`, with commas between
    #[arg(long, env = "WARREN_VHOSTS", value_name = "NAMES", value_delimiter = ',', value_parser = parse_vhost)]
    pub vhosts: Vec<String>,

    /// A definitions file, as RabbitMQ or Warren exports it, to import at every start
    #[arg(long, env = "WARREN_DEFINITIONS", value_name = "FILE")]
    pub definitions: Option<PathBuf>,

    /// A URL, such as a Slack webhook's, that alerts are posted to. Prefer the file or the variable
    // Kept as text because clap quotes a value that fails to parse.
    #[arg(long, env = "WARREN_ALERT_WEBHOOK", value_name = "URL")]
    #[arg(hide_env_values = true, hide_default_value = true)]
    pub alert_webhook: Option<String>,

    /// How many AMQP connections this node takes
    #[arg(long, env = "WARREN_MAX_CONNECTIONS", value_name = "N", default_value = "100000")]
    pub max_connections: NonZeroUsize,

    /// How many channels one connection may have
    #[arg(long, env = "WARREN_MAX_CHANNELS", value_name = "N", default_value = "2047")]
    pub max_channels: NonZeroU16,

    /// The largest body that may be published
    #[arg(long, env = "WARREN_MAX_MESSAGE_SIZE", value_name = "SIZE", default_value = "16MiB")]
    #[arg(value_parser = parse_message_size)]
    pub max_message_size: ByteSize,

    /// Publishers wait while less disk is free [default: 128MiB, or an eighth of a small volume]
    #[arg(long, env = "WARREN_DISK_WATERMARK", value_name = "SIZE")]
    pub disk_watermark: Option<ByteSize>,

    /// Publishers wait while the broker uses more memory [default: 60% of the machine or container]
    #[arg(long, env = "WARREN_MEMORY_WATERMARK", value_name = "SIZE")]
    pub memory_watermark: Option<ByteSize>,

    /// The heartbeat interval that clients are offered; 0s offers none
    #[arg(long, env = "WARREN_HEARTBEAT", value_name = "TIME", default_value = "60s", value_parser = parse_heartbeat)]
    pub heartbeat: u16,

    /// How long a new connection has to log in
    #[arg(long, env = "WARREN_HANDSHAKE_TIMEOUT", value_name = "TIME", default_value = "10s")]
    #[arg(value_parser = parse_timeout)]
    pub handshake_timeout: Duration,

    /// Threads for connections; with 0 they share the dispatcher's [default: cores less 2, up to 8]
    #[arg(long, env = "WARREN_CONNECTION_THREADS", value_name = "N")]
    pub connection_threads: Option<u8>,

    /// error, warn, info or debug
    #[arg(long, env = "WARREN_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    pub log_level: LevelFilter,
}

fn parse_vhost(text: &str) -> anyhow::Result<String> {
    let name = text.trim();
    anyhow::ensure!((1..=255).contains(&name.len()), "a name has 1 to 255 bytes");
    Ok(name.into())
}

fn parse_message_size(text: &str) -> anyhow::Result<ByteSize> {
    let size = text.parse().map_err(|_| anyhow!("expected a size such as 16MiB"))?;
    anyhow::ensure!(size <= LARGEST_MESSAGE, "the most is {LARGEST_MESSAGE}");
    Ok(size)
}

/// Zero would not mean "no limit": it would let nobody in.
fn parse_timeout(text: &str) -> anyhow::Result<Duration> {
    let time = humantime::parse_duration(text)?;
    anyhow::ensure!(!time.is_zero(), "expected a time above zero");
    Ok(time)
}

/// A bare number is seconds, as in RabbitMQ's setting of this name.
fn parse_heartbeat(text: &str) -> anyhow::Result<u16> {
    let time =
        text.parse().map(Duration::from_secs).or_else(|_| humantime::parse_duration(text)).ok();
    let whole = time.filter(|time| time.subsec_nanos() == 0);
    let seconds = whole.and_then(|time| u16::try_from(time.as_secs()).ok());
    seconds.context("expected whole seconds, up to 65535")
}

/// If `warren serve` was given a settings file, makes its values the defaults of the flags.
pub fn with_settings_file(warren: Command) -> anyhow::Result<Command> {
    let warren = warren.mut_subcommand("serve", |serve| serve.mut_args(ignore_empty_variable));
    let matches = warren.clone().try_get_matches().map_err(|error| blame(error, &warren))?;
    let Some(("serve", given)) = matches.subcommand() else { return Ok(warren) };
    let serve = warren.find_subcommand("serve").expect("it was just matched");
    check_variables(serve)?;
    let Some(path) = given.get_one::<PathBuf>("config") else { return Ok(warren) };
    let values = read_file(path, serve)?;
    let set_default = |serve: Command, (key, value): (String, String)| {
        serve.mut_arg(key, |arg| arg.default_value(value))
    };
    Ok(warren.mut_subcommand("serve", |serve| values.into_iter().fold(serve, set_default)))
}

/// A Compose file or a template leaves a variable empty when it has no value for it.
fn ignore_empty_variable(arg: Arg) -> Arg {
    let is_empty = arg.get_env().and_then(env::var_os).is_some_and(|value| value.is_empty());
    if is_empty { arg.env(None) } else { arg }
}

/// clap names the flag even when the bad value came from its variable.
fn blame(error: clap::Error, warren: &Command) -> anyhow::Error {
    let variable = || {
        let flag = error.get(ContextKind::InvalidArg)?.to_string();
        let long = flag.strip_prefix("--")?.split(' ').next();
        let mut args = warren.find_subcommand("serve")?.get_arguments();
        let name = args.find(|arg| arg.get_long() == long)?.get_env()?.to_str()?;
        let value = error.get(ContextKind::InvalidValue)?.to_string();
        (env::var(name).ok()? == value).then_some(name)
    };
    match variable() {
        Some(name) => anyhow!("{name}: {}", crate::one_line(&error)),
        None => error.into(),
    }
}

fn read_file(path: &Path, serve: &Command) -> anyhow::Result<Vec<(String, String)>> {
    let text =
        fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let place = |offset: usize| {
        format!("{}, line {}", path.display(), 1 + text[..offset].matches('\n').count())
    };
    // Only the message: the full error quotes the line, which may hold a password.
    let table = DeTable::parse(&text).map_err(|error| {
        anyhow!("{}: {}", place(error.span().map_or(0, |span| span.start)), error.message())
    })?;

    let known =
        || serve.get_arguments().map(|arg| arg.get_id().as_str()).filter(|id| *id != "config");
    let mut values = Vec::new();
    for (written, value) in table.get_ref() {
        let (key, place) = (written.get_ref().replace('-', "_"), place(written.span().start));
        if !known().any(|id| id == key) {
            let hint = nearest(&key, known())
                .map(|id| format!("; did you mean `{id}`?"))
                .unwrap_or_default();
            bail!("{place}: there is no setting {:?}{hint}", written.get_ref());
        }
        if values.iter().any(|(other, _)| *other == key) {
            bail!("{place}: `{key}` is set twice");
        }
        let value = as_flag_value(value.get_ref())
            .filter(|_| key == "peers" || !value.get_ref().is_table())
            .with_context(|| {
                format!("{place}: `{key}` takes text, a whole number, true or false")
            })?;
        if value.is_empty() && key == "vhosts" {
            continue;
        }
        let flag = format!("--{}={value}", key.replace('_', "-"));
        serve
            .clone()
            .try_get_matches_from(["serve", &flag])
            .map_err(|error| anyhow!("{place}: {}", crate::one_line(&error)))?;
        values.push((key, value));
    }
    Ok(values)
}

fn as_flag_value(value: &DeValue) -> Option<String> {
    match value {
        DeValue::String(text) => Some(text.to_string()),
        DeValue::Boolean(truth) => Some(truth.to_string()),
        DeValue::Integer(number) => {
            i64::from_str_radix(number.as_str(), number.radix()).ok().map(|n| n.to_string())
        }
        DeValue::Array(items) => Some(
            items
                .iter()
                .map(|item| as_flag_value(item.get_ref()))
                .collect::<Option<Vec<_>>>()?
                .join(","),
        ),
        DeValue::Table(pairs) => {
            let pairs = pairs.iter().map(|(key, value)| {
                Some(format!("{}={}", key.get_ref(), value.get_ref().as_str()?))
            });
            Some(pairs.collect::<Option<Vec<_>>>()?.join(","))
        }
        _ => None,
    }
}

/// Refuses a variable that is a slip for a setting's. Others that start with `WARREN_` may be
/// anybody's: Kubernetes sets a dozen for a service of that name.
fn check_variables(serve: &Command) -> anyhow::Result<()> {
    let known = || serve.get_arguments().filter_map(|arg| arg.get_env()?.to_str());
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()) {
        if let Some(meant) = name
            .starts_with("WARREN_")
            .then(|| nearest(&name, known()))
            .flatten()
            .filter(|meant| *meant != name)
        {
            bail!("there is no setting {name:?}; did you mean `{meant}`?");
        }
    }
    Ok(())
}

/// The name within a few keystrokes of `written`, or one that it only adds an ending to.
fn nearest<'a>(written: &str, names: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let distances = names.map(|name| {
        (strsim::damerau_levenshtein(&written.to_lowercase(), &name.to_lowercase()), name)
    });
    distances
        .min()
        .filter(|(distance, name)| *distance <= 2 || written.starts_with(name))
        .map(|(_, name)| name)
}
