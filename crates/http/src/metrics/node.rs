//! The metrics of one node. Its queues are all of them if it leads, and none if not, so that a sum
//! over the nodes is the cluster's.

use warren_core::{Actor, Count, Drops, Histogram, Totals, View};
use warren_engine::{Broker, Vitals, unix_time};

use super::text::{Text, bound_labels, labels};
use crate::api::cluster_name;
use crate::{RABBITMQ_VERSION, Server, VERSION};

const COUNTERS: [(&str, Count, &str); 23] = [
    ("connections_opened", Count::ConnectionsOpened, "Connections opened"),
    ("connections_closed", Count::ConnectionsClosed, "Connections closed"),
    ("channels_opened", Count::ChannelsOpened, "Channels opened"),
    ("channels_closed", Count::ChannelsClosed, "Channels closed"),
    ("queues_declared", Count::QueuesDeclared, "Declarations of queues, new or not"),
    ("queues_created", Count::QueuesCreated, "Queues made"),
    ("queues_deleted", Count::QueuesDeleted, "Queues deleted"),
    ("global_messages_received", Count::Published, "Messages published"),
    (
        "global_messages_received_confirm",
        Count::PublishedForConfirm,
        "Those that asked for a confirm",
    ),
    ("global_messages_confirmed", Count::Confirmed, "Those that got one"),
    ("global_messages_routed", Count::Routed, "Copies routed to queues"),
    (
        "global_messages_unroutable_dropped",
        Count::DroppedUnroutable,
        "Messages with no route that were dropped",
    ),
    (
        "global_messages_unroutable_returned",
        Count::ReturnedUnroutable,
        "Messages with no route that were returned",
    ),
    (
        "channel_messages_unroutable_dropped",
        Count::DroppedUnroutable,
        "Messages with no route that were dropped",
    ),
    (
        "channel_messages_unroutable_returned",
        Count::ReturnedUnroutable,
        "Messages with no route that were returned",
    ),
    ("global_messages_delivered", Count::Delivered, "Deliveries"),
    (
        "global_messages_delivered_consume_manual_ack",
        Count::Pushed,
        "Deliveries to consumers that ack",
    ),
    (
        "global_messages_delivered_consume_auto_ack",
        Count::PushedWithNoAck,
        "Deliveries to consumers that do not",
    ),
    ("global_messages_delivered_get_manual_ack", Count::Got, "Gets that are to be acked"),
    ("global_messages_delivered_get_auto_ack", Count::GotWithNoAck, "Gets that are not"),
    ("global_messages_get_empty", Count::GotNothing, "Gets that found nothing"),
    (
        "global_messages_redelivered",
        Count::Redelivered,
        "Deliveries that were flagged as redelivered",
    ),
    ("global_messages_acknowledged", Count::Acked, "Acks"),
];

pub(super) async fn write_identity(text: &mut Text, broker: &Broker, endpoint: &str) {
    let (cluster, id) = (cluster_name(broker).await, broker.cluster_name());
    let identity = [
        ("rabbitmq_node", broker.node()),
        ("rabbitmq_cluster", &cluster),
        ("rabbitmq_cluster_permanent_id", &id),
        ("rabbitmq_endpoint", endpoint),
    ];
    text.family("rabbitmq_identity_info", "gauge", "Which node this is")
        .whole(&[&labels(&identity)], 1);
    let build = [
        ("rabbitmq_version", RABBITMQ_VERSION),
        ("erlang_version", "none"),
        ("product_name", "Warren"),
        ("product_version", VERSION),
    ];
    text.family("rabbitmq_build_info", "gauge", "What it runs").whole(&[&labels(&build)], 1);
}

/// With no leader there is only what the node knows by itself.
pub(super) async fn write(text: &mut Text, server: &Server, actor: &Actor, with_depth: bool) {
    let (broker, leads) = (&server.broker, server.broker.leads());
    let totals = View::Totals { node: Some((broker.id(), leads)), with_history: false };
    let totals = broker.view::<Vec<Totals>>(actor.clone(), None, totals).await.ok();
    text.single("warren_leader", "Whether this node leads", leads.into());
    text.single("warren_ready", "Whether clients can work here", totals.is_some().into());
    totals.into_iter().for_each(|all| write_totals(text, &Totals::sum(&all), with_depth));
    if leads && let Ok(drops) = broker.view::<Drops>(actor.clone(), None, View::Drops).await {
        text.family(
            "warren_messages_dropped_total",
            "counter",
            "Messages that went with no ack, by why",
        );
        drops
            .by_cause()
            .for_each(|(cause, count)| text.whole(&[&labels(&[("cause", cause)])], count));
    }
    write_vitals(text, broker.vitals()).await;
    write_cluster(text, broker);

    let [succeeded, failed] = broker.logins();
    text.single("rabbitmq_auth_attempts_total", "Logins tried", succeeded + failed);
    text.single("rabbitmq_auth_attempts_succeeded_total", "Logins that succeeded", succeeded);
    text.single("rabbitmq_auth_attempts_failed_total", "Logins that failed", failed);
    if let Some(tls) = &server.tls {
        let time = tls.expires_at().await.duration_since(std::time::UNIX_EPOCH).unwrap_or_default();
        text.single(
            "warren_certificate_expiry_timestamp_seconds",
            "When the TLS certificate expires",
            time.as_secs(),
        );
    }
}

fn write_totals(text: &mut Text, totals: &Totals, with_depth: bool) {
    let depth = [
        (
            "queue_messages",
            totals.depth.ready + totals.depth.leased,
            "Messages that are ready or unacked",
        ),
        ("queue_messages_ready", totals.depth.ready, "Messages that are ready"),
        ("queue_messages_unacked", totals.depth.leased, "Messages that consumers hold"),
        ("queue_consumers", totals.consumers, "Consumers"),
    ];
    let objects = [
        ("queues", totals.queues, "Queues"),
        ("connections", totals.connections, "Connections"),
        ("channels", totals.channels, "Channels"),
        ("consumers", totals.consumers, "Consumers"),
        ("global_consumers", totals.consumers, "Consumers"),
        ("global_publishers", totals.publishers, "Channels that have published"),
    ];
    for (name, value, help) in depth.into_iter().filter(|_| with_depth).chain(objects) {
        text.single(&format!("rabbitmq_{name}"), help, value);
    }
    for (name, count, help) in COUNTERS {
        text.single(&format!("rabbitmq_{name}_total"), help, totals.reading.counts[count]);
    }
    text.family("rabbitmq_message_size_bytes", "histogram", "The bodies of published messages");
    text.histogram("", &totals.sizes, &bound_labels(&Histogram::BYTES, 1.0), 1.0);
}

async fn write_vitals(
    text: &mut Text,
    Vitals { started_at, most_files, memory, disk, .. }: Vitals,
) {
    let gauges = [
        (
            "erlang_uptime_seconds",
            unix_time().saturating_sub(started_at) / 1000,
            "How long the process has run",
        ),
        ("process_resident_memory_bytes", memory.level, "Memory in use"),
        ("resident_memory_limit_bytes", memory.watermark, "The memory watermark"),
        (
            "alarms_memory_used_watermark",
            memory.has_alarm.into(),
            "Whether publishers wait for memory",
        ),
        ("disk_space_available_bytes", disk.level, "Free disk"),
        ("disk_space_available_limit_bytes", disk.watermark, "The disk watermark"),
        (
            "alarms_free_disk_space_watermark",
            disk.has_alarm.into(),
            "Whether publishers wait for disk",
        ),
        ("process_max_fds", most_files, "The limit on open files"),
    ];
    gauges
        .into_iter()
        .for_each(|(name, value, help)| text.single(&format!("rabbitmq_{name}"), help, value));
    if let Ok(Ok(open)) =
        tokio::task::spawn_blocking(|| std::fs::read_dir("/dev/fd").map(|it| it.count() as u64))
            .await
    {
        text.single("rabbitmq_process_open_fds", "Open files and sockets", open);
        let is_refusing = open >= warren_engine::Listener::most_descriptors();
        text.single(
            "rabbitmq_alarms_file_descriptor_limit",
            "Whether connections are refused for want of those",
            is_refusing.into(),
        );
    }
}

fn write_cluster(text: &mut Text, broker: &Broker) {
    text.family("warren_log_sync_seconds", "histogram", "How long the log's syncs take");
    text.histogram("", &broker.syncs(), &bound_labels(&Histogram::MICROS, 1e6), 1e6);
    let members = broker.last_status().map(|status| status.members).unwrap_or_default();
    let members = || members.iter().map(|member| (labels(&[("peer", &member.name)]), member));
    text.family("warren_peer_up", "gauge", "Whether each node answers this one");
    members().for_each(|(peer, it)| text.whole(&[&peer], it.running.into()));
    text.family(
        "warren_replication_lag_entries",
        "gauge",
        "How many entries of the log each node lacks",
    );
    members().for_each(|(peer, it)| {
        it.lag_entries.into_iter().for_each(|lag| text.whole(&[&peer], lag))
    });
    text.family(
        "warren_replication_lag_seconds",
        "gauge",
        "How much older each node's newest change is",
    );
    members().for_each(|(peer, it)| {
        it.lag_ms.into_iter().for_each(|lag| text.fraction(&[&peer], lag as f64 / 1e3))
    });
}
