//! Every endpoint and every AMQP operation, as each kind of user and as nobody, in two vhosts.

use lapin::options::QueueDeclareOptions;
use lapin::{BasicProperties, Channel, ExchangeKind};
use serde_json::{Value, json};

use self::Need::*;
use crate::support::{Api, Broker, Client, PASSWORD, arguments, in_time, refusal, string};

struct Person {
    name: &'static str,
    tag: &'static str,
    /// In `red`. Nobody has any permission in `blue`.
    may: Option<&'static [Need]>,
}

const EVERYTHING: Option<&[Need]> = Some(&[Configure, Write, Read]);
const PEOPLE: [Person; 10] = [
    Person { name: "nobody", tag: "", may: None },
    Person { name: "program", tag: "", may: EVERYTHING },
    Person { name: "onlooker", tag: "management", may: Some(&[]) },
    Person { name: "builder", tag: "management", may: Some(&[Configure]) },
    Person { name: "writer", tag: "management", may: Some(&[Write]) },
    Person { name: "reader", tag: "management", may: Some(&[Read]) },
    Person { name: "manager", tag: "management", may: EVERYTHING },
    Person { name: "planner", tag: "policymaker", may: EVERYTHING },
    Person { name: "monitor", tag: "monitoring", may: None },
    Person { name: "root", tag: "administrator", may: EVERYTHING },
];

#[derive(Debug, Clone, Copy, PartialEq)]
enum Need {
    Login,
    Policymaker,
    Monitoring,
    Administrator,
    /// To see the vhost, and to set its policies.
    Sight,
    Policies,
    Configure,
    Write,
    Read,
}

impl Person {
    fn has(&self, need: Need, vhost: &str) -> bool {
        let (may, is_root) = (self.may.filter(|_| vhost == "red"), self.tag == "administrator");
        match need {
            Login => !self.tag.is_empty(),
            Administrator => is_root,
            Policymaker => is_root || self.tag == "policymaker",
            Monitoring => is_root || self.tag == "monitoring",
            Sight => may.is_some() || self.has(Monitoring, vhost),
            Policies => is_root || (self.tag == "policymaker" && may.is_some()),
            Configure | Write | Read => may.is_some_and(|may| may.contains(&need)),
        }
    }
}

/// All need a login too. `V` is the vhost, and `SOMEBODY` a connection of guest's.
const ENDPOINTS: &[(&[Need], &str)] = &[
    (&[], "GET overview, GET whoami, GET alerts, GET advice, GET cluster-name, GET feature-flags"),
    (
        &[],
        "GET deprecated-features, GET deprecated-features/used, GET parameters, GET parameters/shovel",
    ),
    (&[], "GET healthchecks/node, GET health/checks/below-node-connection-limit, GET dead-letters"),
    (
        &[Sight],
        "GET parameters/vhost-limits/V, GET parameters/vhost-limits/V/limits, GET dead-letters/V",
    ),
    (&[Monitoring], "GET auth/attempts/x"),
    (
        &[Administrator],
        r#"PUT parameters/vhost-limits/V/limits {"value":{}}, DELETE parameters/operator_policy/V/x"#,
    ),
    (&[Administrator], "POST rebalance/queues"),
    (
        &[Administrator],
        r#"GET access-keys, PUT access-keys/x {"user":"guest","secret":"0123456789abcdef"}, DELETE access-keys/x"#,
    ),
    (&[Sight], "GET queues/V/q/groups"),
    (
        &[Configure],
        r#"PUT queues/V/q/groups/g {"offset":0}, DELETE queues/V/q/groups/g, DELETE queues/V/q/redrive"#,
    ),
    (
        &[],
        "GET vhosts, GET queues, GET queues/detailed, GET exchanges, GET bindings, GET consumers",
    ),
    (&[], "GET connections, GET channels, GET policies, GET operator-policies, GET vhost-limits"),
    (
        &[],
        "GET connections/username/guest, GET connections/x, GET connections/x/channels, GET channels/x",
    ),
    (
        &[],
        "GET health/checks/alarms, GET health/checks/local-alarms, GET health/checks/virtual-hosts",
    ),
    (
        &[],
        "GET health/checks/node-is-quorum-critical, GET health/checks/metadata-store/initialized",
    ),
    (&[], "GET health/checks/port-listener/1, GET health/checks/protocol-listener/amqp"),
    (&[], "GET health/checks/certificate-expiration/1/days"),
    (&[Sight], "GET vhosts/V, GET vhosts/V/connections, GET vhosts/V/channels, GET consumers/V"),
    (&[Sight], "GET queues/V, GET queues/V/q, GET queues/V/q/bindings, GET aliveness-test/V"),
    (&[Sight], "GET exchanges/V, GET exchanges/V/e, GET exchanges/V/e/bindings/source"),
    (&[Sight], "GET exchanges/V/e/bindings/destination, GET bindings/V, GET bindings/V/e/e/q/q"),
    (
        &[Sight],
        "GET bindings/V/e/e/q/q/k, GET policies/V, GET policies/V/p, GET operator-policies/V",
    ),
    (&[Sight], "GET operator-policies/V/p, GET vhost-limits/V"),
    (
        &[Monitoring],
        "GET nodes, GET nodes/x, GET cluster, GET /metrics, GET /metrics/per-object, GET /metrics/detailed",
    ),
    (&[Policymaker], "GET global-parameters, GET global-parameters/x"),
    (
        &[Policies],
        r#"PUT policies/V/p {"pattern":"^x$","definition":{"max-length":9}}, DELETE policies/V/p"#,
    ),
    (&[Write], r#"POST exchanges/V/e/publish {"routing_key":"k","payload":""}"#),
    (&[Read], r#"POST queues/V/q/get {}, POST queues/V/q/get {"ackmode":"ack_requeue_false"}"#),
    (
        &[Read],
        r#"GET queues/V/q/messages, POST queues/V/q/drop {"state":"ready"}, DELETE queues/V/q/contents"#,
    ),
    (&[Read], r#"POST queues/V/q/redrive {"state":"ready"}"#),
    (&[Read, Write], r#"POST queues/V/q/redrive {"state":"parked"}"#),
    (
        &[Read, Write],
        "POST bindings/V/e/e/q/q, POST bindings/V/e/amq.topic/e/e, DELETE bindings/V/e/e/q/q/k",
    ),
    (
        &[Configure, Read, Write],
        r#"PUT queues/V/mortal {"arguments":{"x-dead-letter-exchange":"e"}}"#,
    ),
    (
        &[Configure, Read, Write],
        r#"PUT exchanges/V/leaky {"arguments":{"alternate-exchange":"e"}}"#,
    ),
    (
        &[Configure],
        "PUT queues/V/q/pause, PUT queues/V/q/resume, PUT queues/V/new, PUT exchanges/V/new",
    ),
    (
        &[Configure],
        "DELETE queues/V/q, DELETE exchanges/V/e, DELETE queues/V/mortal, DELETE exchanges/V/leaky",
    ),
    (
        &[Administrator],
        "GET users, GET users/guest, GET users/without-permissions, GET user-limits, GET user-limits/guest",
    ),
    (
        &[Administrator],
        "GET permissions, GET permissions/V/guest, GET users/guest/permissions, GET vhosts/V/permissions",
    ),
    (
        &[Administrator],
        "GET topic-permissions, GET topic-permissions/V/guest, GET users/guest/topic-permissions",
    ),
    (
        &[Administrator],
        "GET vhosts/V/topic-permissions, GET definitions, GET definitions/V, GET backup",
    ),
    (
        &[Administrator],
        r#"POST definitions {}, POST definitions/V {}, PUT users/x {"tags":"administrator"}"#,
    ),
    (
        &[Administrator],
        r#"PUT permissions/V/x {"configure":"","write":"","read":""}, DELETE permissions/V/x"#,
    ),
    (&[Administrator], r#"PUT topic-permissions/V/x {"exchange":"e","write":"","read":""}"#),
    (&[Administrator], "DELETE topic-permissions/V/x/e, DELETE topic-permissions/V/x"),
    (
        &[Administrator],
        r#"PUT user-limits/x/max-channels {"value":1}, DELETE user-limits/x/max-channels"#,
    ),
    (
        &[Administrator],
        r#"DELETE users/x, POST users/bulk-delete {"users":["x"]}, PUT vhosts/V, PUT vhosts/x, DELETE vhosts/x"#,
    ),
    (&[Administrator], "POST vhosts/V/deletion/protection, DELETE vhosts/V/deletion/protection"),
    (
        &[Administrator],
        r#"PUT vhost-limits/V/max-queues {"value":99}, DELETE vhost-limits/V/max-queues"#,
    ),
    (
        &[Administrator],
        r#"PUT operator-policies/V/p {"pattern":"^x$","definition":{"max-length":9}}"#,
    ),
    (
        &[Administrator],
        r#"DELETE operator-policies/V/p, PUT cluster-name {"name":"x"}, PUT feature-flags/quorum_queue/enable"#,
    ),
    (
        &[Administrator],
        r#"PUT global-parameters/x {"value":1}, DELETE global-parameters/x, GET cluster/digest"#,
    ),
    (
        &[Administrator],
        r#"PUT cluster/members/x%20 {"address":""}, PUT cluster/members/x/vote, DELETE cluster/members/x"#,
    ),
    (
        &[Administrator],
        r#"POST cluster/transfer {"to":"x"}, DELETE connections/SOMEBODY, DELETE connections/username/guest"#,
    ),
];

async fn set_up(broker: &Broker) -> Api {
    let api = broker.api();
    for vhost in ["red", "blue"] {
        api.put(&format!("vhosts/{vhost}"), json!({})).await;
    }
    for Person { name, tag, may } in &PEOPLE[1..] {
        api.put(&format!("users/{name}"), json!({ "password": PASSWORD, "tags": tag })).await;
        if let Some(may) = may {
            let [configure, write, read] =
                [Configure, Write, Read].map(|it| if may.contains(&it) { ".*" } else { "" });
            api.put(
                &format!("permissions/red/{name}"),
                json!({ "configure": configure, "write": write, "read": read }),
            )
            .await;
        }
    }
    api
}

async fn furnish(api: &Api, vhost: &str) {
    let things = json!({
        "queues": [{ "name": "q" }],
        "exchanges": [{ "name": "e" }],
        "bindings": [{ "source": "e", "destination": "q", "routing_key": "k" }],
    });
    api.expect(204, "POST", &format!("definitions/{vhost}"), things).await;
}

#[tokio::test]
async fn each_endpoint_serves_exactly_those_who_may_use_it() {
    let broker = Broker::start().await;
    let api = set_up(&broker).await;
    for (person, vhost) in PEOPLE.iter().flat_map(|person| [(person, "red"), (person, "blue")]) {
        furnish(&api, vhost).await;
        let _somebody = broker.client().await;
        let somebody = api.list("connections/username/guest").await.pop().unwrap()["name"]
            .as_str()
            .unwrap()
            .replace(' ', "%20")
            .replace('>', "%3E");
        let caller = if person.name == "nobody" {
            Api::at(broker.address("http"))
        } else {
            api.as_user(person.name, PASSWORD)
        };
        for (needs, request) in
            ENDPOINTS.iter().flat_map(|(needs, all)| all.split(", ").map(move |it| (needs, it)))
        {
            let mut words = request.split(' ');
            let [method, path, body] = [(); 3].map(|()| words.next().unwrap_or_default());
            let path = path.replace("/V", &format!("/{vhost}")).replace("SOMEBODY", &somebody);

            let (status, answer) = caller.try_send(method, &path, body.as_bytes()).await.unwrap();

            let is_allowed = needs.iter().chain([&Login]).all(|need| person.has(*need, vhost));
            assert_eq!(
                status != 401,
                is_allowed,
                "{} in {vhost}: {request}: {status} {answer}",
                person.name
            );
            // Only a path that no route takes is missing for nobody too.
            assert!(!matches!(status, 405 | 500), "{request}: {status}");
        }
    }
}

async fn operate(client: &Client, channel: &Channel, operation: &str) -> lapin::Result<()> {
    let (q, e, k) = ("q".into(), "e".into(), "k".into());
    let (durable, none) = (QueueDeclareOptions::durable(), arguments([]));
    match operation {
        "inspect" => channel
            .queue_declare(q, QueueDeclareOptions { passive: true, ..durable }, none)
            .await
            .map(drop),
        "declare queue" => channel.queue_declare(q, durable, none).await.map(drop),
        "declare unnamed queue" => channel.queue_declare("".into(), durable, none).await.map(drop),
        "declare with dead letters" => {
            let onward = arguments([("x-dead-letter-exchange", string("e"))]);
            channel.queue_declare("".into(), durable, onward).await.map(drop)
        }
        "declare exchange" => {
            channel.exchange_declare("new".into(), ExchangeKind::Direct, <_>::default(), none).await
        }
        "bind queue" => channel.queue_bind(q, e, k, <_>::default(), none).await,
        "unbind queue" => channel.queue_unbind(q, e, k, none).await,
        "bind exchange" => {
            channel.exchange_bind(e, "amq.direct".into(), k, <_>::default(), none).await
        }
        "unbind exchange" => {
            channel.exchange_unbind(e, "amq.direct".into(), k, <_>::default(), none).await
        }
        "publish" => client.offer("", "q", "job", BasicProperties::default()).await.map(drop),
        "publish in a transaction" => {
            channel.tx_select().await?;
            channel.basic_publish("".into(), q, <_>::default(), b"job", <_>::default()).await?;
            channel.tx_commit().await
        }
        "get" => channel.basic_get(q, <_>::default()).await.map(drop),
        "consume" => channel.basic_consume(q, k, <_>::default(), none).await.map(drop),
        "purge" => channel.queue_purge(q, <_>::default()).await.map(drop),
        "delete queue" => channel.queue_delete(q, <_>::default()).await.map(drop),
        "delete exchange" => channel.exchange_delete(e, <_>::default()).await,
        other => unreachable!("{other}"),
    }
}

#[tokio::test]
async fn each_amqp_operation_is_for_exactly_those_who_may_do_it() {
    const OPERATIONS: [(&[Need], &[&str]); 7] = [
        (&[], &["inspect"]),
        (&[Configure], &["declare queue", "declare unnamed queue", "declare exchange"]),
        (&[Configure, Read, Write], &["declare with dead letters"]),
        (&[Read, Write], &["bind queue", "unbind queue", "bind exchange", "unbind exchange"]),
        (&[Write], &["publish", "publish in a transaction"]),
        (&[Read], &["get", "consume", "purge"]),
        (&[Configure], &["delete queue", "delete exchange"]),
    ];
    let broker = Broker::start().await;
    let api = set_up(&broker).await;
    for person in &PEOPLE {
        let url = |vhost| broker.url_for(&format!("{}:{PASSWORD}", person.name), vhost);
        for vhost in ["blue", "red"].into_iter().take(if person.may.is_some() { 1 } else { 2 }) {
            let code = refusal(&Client::connect(&url(vhost)).await.err().expect("it got in")).0;
            assert_eq!(
                code,
                if person.name == "nobody" { 403 } else { 530 },
                "{} in {vhost}",
                person.name
            );
        }
        furnish(&api, "red").await;
        for (needs, operation) in OPERATIONS
            .iter()
            .filter(|_| person.may.is_some())
            .flat_map(|(needs, all)| all.iter().map(move |it| (needs, it)))
        {
            let client = Client::connect(&url("red")).await.unwrap();
            let channel = client.connection.create_channel().await.unwrap();

            let outcome = in_time(operate(&client, &channel, operation)).await;

            let expected = (!needs.iter().all(|need| person.has(*need, "red"))).then_some(403);
            assert_eq!(
                outcome.err().map(|error| refusal(&error).0),
                expected,
                "{}: {operation}",
                person.name
            );
        }
    }
}

#[tokio::test]
async fn lists_hold_only_the_vhosts_and_connections_that_a_user_may_see() {
    let broker = Broker::start().await;
    let api = set_up(&broker).await;
    let mut clients = Vec::new();
    for (login, vhost) in
        [("guest:guest", "red"), ("guest:guest", "blue"), (&format!("manager:{PASSWORD}"), "red")]
    {
        furnish(&api, vhost).await;
        api.put(
            &format!("policies/{vhost}/p"),
            json!({ "pattern": "q", "definition": { "max-wait": 1 } }),
        )
        .await;
        let client = Client::connect(&broker.url_for(login, vhost)).await.unwrap();
        client.declare("worked").await;
        client.put("q", &["late"]).await;
        clients.push((client.consume("worked").await, client));
    }
    crate::support::eventually("both alerts", async || {
        (api.list("alerts").await.len() == 2).then_some(())
    })
    .await;

    let (manager, monitor) = (api.as_user("manager", PASSWORD), api.as_user("monitor", PASSWORD));
    for list in [
        "vhosts",
        "queues",
        "exchanges",
        "bindings",
        "policies",
        "connections",
        "channels",
        "consumers",
        "alerts",
        "advice",
    ] {
        let (own, all) = (manager.get(list).await.to_string(), monitor.get(list).await.to_string());
        assert!(
            own.contains("\"red\"") && !own.contains("\"blue\"") && !own.contains("guest"),
            "{list}: {own}"
        );
        assert!(all.contains("\"red\"") && all.contains("\"blue\""), "{list}: {all}");
    }
    let ready =
        async |api: &Api| api.get("overview").await["queue_totals"]["messages_ready"].take();
    assert_eq!([ready(&manager).await, ready(&monitor).await], [2, 3].map(Value::from));
}
