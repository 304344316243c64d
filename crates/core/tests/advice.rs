//! The advice that takes minutes to earn, on a clock that the test moves.

use warren_core::{
    Actor, Advice, AdviceKind, Call, Client, Command, Consume, ConsumerId, Dispatcher,
    HashAlgorithm, Ledger, Login, Message, Millis, NodeId, PasswordHash, Publish, Query, QueueSpec,
    Room, Run, SessionId, View,
};

const SESSION: SessionId = SessionId { node: NodeId(1), number: 1 };
const MINUTE: Millis = 60_000;

struct Scene {
    dispatcher: Dispatcher,
    now: Millis,
}

impl Scene {
    /// A client has declared the durable queue `jobs`.
    fn new() -> Self {
        let now = 1_000 * MINUTE;
        let mut dispatcher = Dispatcher::new(Ledger::default(), now, false);
        dispatcher.add_vhost("/".into());
        dispatcher.add_administrator(
            "ada".into(),
            PasswordHash { algorithm: HashAlgorithm::Md5, bytes: Vec::new() },
        );
        dispatcher.set_room(Room { reserved: 1 << 30, for_publishes: 1 << 30, ..Room::default() });
        let (peer, (name, node, properties, mechanism)) =
            (([10, 0, 0, 1], 1).into(), Default::default());
        let client = Client {
            name,
            peer,
            local: peer,
            node,
            connected_at: now,
            properties,
            mechanism,
            is_encrypted: false,
            frame_max: 0,
            channel_max: 0,
            heartbeat: 0,
        };
        let mut scene = Self { dispatcher, now };
        scene.call(Call::Connect(Login {
            actor: Actor::User("ada".into()),
            vhost: "/".into(),
            client: Some(client.into()),
        }));
        scene.call(Call::OpenChannel);
        scene.call(Call::DeclareQueue {
            name: "jobs".into(),
            spec: QueueSpec { durable: true, ..QueueSpec::default() },
            server_named: false,
        });
        scene
    }

    fn call(&mut self, call: Call) {
        self.dispatcher.handle(SESSION, [Command::Call(1, call.into())]);
    }

    fn publish(&mut self, count: usize) {
        let run = Run::of_one(&Message {
            exchange: b"",
            routing_key: b"jobs",
            properties: &[0, 0],
            notes: &[],
            body: b"job",
        });
        let publish = Publish {
            channel: 1,
            run,
            priority: None,
            ttl: None,
            due: Default::default(),
            mandatory: false,
            confirm: true,
        };
        self.dispatcher.handle(SESSION, vec![Command::Publish(publish); count]);
    }

    fn advice_after(&mut self, time: Millis) -> Vec<AdviceKind> {
        self.dispatcher.run();
        self.now += time;
        self.dispatcher.advance_time(self.now);
        let found = self.dispatcher.answer(Query::View {
            actor: Actor::Broker,
            vhost: None,
            view: View::Advice,
        });
        Vec::<Advice>::try_from(found).unwrap().iter().map(|advice| advice.kind).collect()
    }
}

#[test]
fn backlog_is_growing_only_while_it_keeps_on_and_not_after_one_burst() {
    let mut scene = Scene::new();
    scene.publish(1_000);
    for _ in 0..6 {
        assert_eq!(scene.advice_after(5_000), []);
    }

    let grown = [(); 4].map(|()| {
        scene.publish(50);
        scene.advice_after(5_000).len()
    });

    assert_eq!(grown, [0, 0, 0, 1]);
    assert_eq!(scene.advice_after(0), [AdviceKind::BacklogGrowing]);
    assert_eq!(scene.advice_after(5_000), []);
}

#[test]
fn job_is_long_held_after_half_an_hour() {
    let mut scene = Scene::new();
    scene.call(Call::ConsumerLimit { prefetch: 1, running: false });
    let (tag, arguments) = Default::default();
    scene.call(Call::Consume(Consume {
        queue: "jobs".into(),
        consumer: ConsumerId(1),
        tag,
        no_ack: false,
        exclusive: false,
        arguments,
    }));
    assert_eq!(scene.advice_after(60 * MINUTE), []);

    scene.publish(1);

    assert_eq!(scene.advice_after(29 * MINUTE), []);
    assert_eq!(scene.advice_after(2 * MINUTE), [AdviceKind::LongHeld]);
}
