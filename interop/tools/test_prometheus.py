"""A real Prometheus, with the files in monitoring/, on a cluster of three."""

import json
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path
from urllib.error import HTTPError, URLError
from urllib.parse import urlencode

import pytest

from conftest import Broker, free_ports, until, urlopen

HERE = Path(__file__).parent
MONITORING = HERE.parents[1] / "monitoring"
DASHBOARD = json.loads((MONITORING / "dashboard.json").read_text())
VARIABLES = {"$job": "warren", "$vhost": ".*", "$queue": ".*", "$__rate_interval": "1m"}
FAMILIES = "family=queue_coarse_metrics&family=queue_consumer_count&family=queue_metrics"
AWKWARD_NAME = 'a "b" \\ {é}'


def promtool(*arguments, text=None):
    done = subprocess.run(["promtool", *arguments], input=text, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


def metrics_in(text):
    return set(re.findall(r"(?<!:)\b(?:warren|rabbitmq)_\w+", text))


def make_traffic(channel):
    """Leaves something for every metric of a queue to say."""
    channel.confirm_delivery()
    for queue, owner in [("owned", {"x-owner": "payments"}), ("unowned", {})]:
        channel.queue_declare(queue, durable=True, arguments={"x-delivery-limit": 0, **owner})
        channel.basic_publish("", queue, "poison")
        channel.basic_nack(channel.basic_get(queue)[0].delivery_tag)
    channel.queue_declare(AWKWARD_NAME, durable=True, arguments={"x-max-length": 1})
    for _ in range(2):
        channel.basic_publish("", AWKWARD_NAME, "job")
    channel.queue_declare("private", exclusive=True)
    channel.basic_consume("owned", lambda *_: None)


@pytest.fixture(scope="module")
def nodes(tmp_path_factory):
    """The first one leads. The only client is on the last."""
    folder = tmp_path_factory.mktemp("cluster")
    certificate = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=localhost -days 7"
    subprocess.run(["openssl", *certificate.split(), "-out", "cert.pem", "-keyout", "key.pem"], cwd=folder, check=True)
    peers = ",".join(f"{name}=127.0.0.1:{port}" for name, port in zip("abc", free_ports(3), strict=True))
    shared = ["--peers", peers, "--tls-cert", "cert.pem", "--tls-key", "key.pem"]
    with ExitStack() as stack:
        flags = [("--data-dir", name, "--node", name, *shared) for name in "abc"]
        rest = {"amqp": "127.0.0.1:0,tls://127.0.0.1:0", "WARREN_CLUSTER_SECRET": str(folder)}
        nodes = [stack.enter_context(Broker(folder, *each, **rest)) for each in flags]
        until(lambda: all("warren_ready 1" in node.scrape() for node in nodes))
        nodes.sort(key=lambda node: "warren_leader 1" not in node.scrape())
        make_traffic(stack.enter_context(nodes[-1].connect()).channel())
        # A node first looks at its peers a little after its start.
        until(lambda: "warren_replication_lag_seconds{" in nodes[0].scrape())
        yield nodes


class Prometheus:
    def __init__(self, port):
        self.url = f"http://127.0.0.1:{port}"

    def is_ready(self):
        try:
            urlopen(f"{self.url}/-/ready").close()
        except URLError:
            return False
        return True

    def get(self, path, **query):
        try:
            with urlopen(f"{self.url}/api/v1/{path}?{urlencode(query)}") as answer:
                return json.load(answer)["data"]
        except HTTPError as refusal:
            pytest.fail(f"{query}: {refusal.read()}")

    def values(self, query):
        return [float(series["value"][1]) for series in self.get("query", query=query)["result"]]

    def alerts(self, name):
        return [alert["labels"] for alert in self.get("alerts")["alerts"] if alert["labels"]["alertname"] == name]


@pytest.fixture(scope="module")
def prometheus(nodes, tmp_path_factory):
    folder = tmp_path_factory.mktemp("prometheus")
    targets = json.dumps([node.addresses["metrics"] for node in nodes])
    settings = (MONITORING / "prometheus.yml").read_text()
    (folder / "prometheus.yml").write_text(settings.replace("15s", "500ms").replace('["localhost:15692"]', targets))
    (folder / "alerts.yml").symlink_to(MONITORING / "alerts.yml")
    [port] = free_ports(1)
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address=127.0.0.1:{port}"]
    with subprocess.Popen(["prometheus", *flags], cwd=folder) as process:
        try:
            prometheus = Prometheus(port)
            until(prometheus.is_ready)
            # A rate takes two samples.
            until(lambda: prometheus.values("count(count_over_time(warren_ready[1m]) > 1)") == [3], seconds=30)
            yield prometheus
        finally:
            process.kill()


def test_promtool_accepts_our_files():
    promtool("check", "config", MONITORING / "prometheus.yml")
    promtool("check", "rules", MONITORING / "alerts.yml")


def test_the_rules_fire_when_they_should():
    promtool("test", "rules", HERE / "alerts_test.yml")


@pytest.mark.parametrize("path", ["/metrics", "/metrics/per-object", f"/metrics/detailed?{FAMILIES}"])
def test_promtool_accepts_an_endpoint(nodes, path):
    for node in nodes:
        promtool("check", "metrics", text=node.scrape(path))


def test_every_node_gives_every_queue_on_request(nodes):
    for node in nodes:
        for path in ["/metrics/per-object", f"/metrics/detailed?{FAMILIES}"]:
            assert 'queue="owned"' in node.scrape(path) and 'queue="private"' in node.scrape(path)
    for narrowed in ["/metrics?queues=off", "/metrics?vhost=other"]:
        assert 'queue="owned"' not in nodes[0].scrape(narrowed)
    assert 'queue="private"' not in nodes[0].scrape()


def test_a_sum_over_the_nodes_counts_everything_once(prometheus):
    sums = {
        "warren_leader": 1,
        "rabbitmq_queues": 4,
        "rabbitmq_connections": 1,
        "rabbitmq_consumers": 1,
        "rabbitmq_queue_messages_ready": 1,
        "rabbitmq_global_messages_received_total": 4,
        "rabbitmq_global_messages_delivered_total": 2,
        "warren_queue_published_total": 4,
        'warren_queue_messages{state="parked"}': 2,
        'warren_messages_dropped_total{cause="maxlen"}': 1,
    }
    assert {name: sum(prometheus.values(name)) for name in sums} == sums


def test_a_name_survives_the_scrape(prometheus):
    assert AWKWARD_NAME in prometheus.get("label/queue/values")


def test_a_parked_message_raises_an_alert_with_the_owner_if_there_is_one(prometheus):
    alerts = until(lambda: prometheus.alerts("WarrenMessagesParked"))
    assert {alert["queue"]: alert.get("owner") for alert in alerts} == {"owned": "payments", "unowned": None}


def test_every_rule_evaluates_and_only_the_expected_alert(prometheus):
    def health():
        return {rule["health"] for group in prometheus.get("rules")["groups"] for rule in group["rules"]}

    def raised():
        # How fast the disk is, and how fast it fills, is up to the machine.
        names = {alert["labels"]["alertname"] for alert in prometheus.get("alerts")["alerts"]}
        return names - {"WarrenSlowDisk", "WarrenDiskFilling"}

    until(lambda: health() == {"ok"})
    until(lambda: raised() == {"WarrenMessagesParked", "WarrenMessagesDropped", "WarrenCertificateExpiring"})


def test_our_files_name_only_metrics_that_exist(prometheus):
    served = set(prometheus.get("label/__name__/values"))
    for file in ["alerts.yml", "dashboard.json"]:
        assert metrics_in((MONITORING / file).read_text()) - served == set()


def test_every_query_of_the_dashboard_has_an_answer(prometheus):
    def filled(query):
        return re.sub(r"\$\w+", lambda variable: VARIABLES[variable[0]], query)

    for panel in DASHBOARD["panels"]:
        for target in panel.get("targets", []):
            assert prometheus.values(filled(target["expr"])), panel["title"]
    for variable in DASHBOARD["templating"]["list"]:
        if variable["type"] == "query":
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", filled(variable["query"])).groups()
            assert prometheus.get(f"label/{label}/values", **{"match[]": series}), variable["name"]


def test_detailed_metrics_say_what_each_queue_is(nodes):
    """Queries written for RabbitMQ join on it."""
    assert "rabbitmq_detailed_queue_info{" in nodes[0].scrape(f"/metrics/detailed?{FAMILIES}")
