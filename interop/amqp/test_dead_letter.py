"""Dead-lettering and the history it leaves in a message's headers."""

from datetime import UTC, datetime

from harness import dead_letter_to, death_summary, deaths
from wire import split_field, split_table


def test_rejected_message_carries_an_exact_death_record(mq, kind):
    x, dlx = mq.exchange(), mq.exchange()
    q, dlq = mq.bound(x, "k", kind=kind, dead_letter_exchange=dlx), mq.bound(dlx, "k")
    mq.send(x, "k", "a")
    mq.get(q).reject(requeue=False)
    dead = mq.get(dlq)
    assert (dead.text, dead.route, dead.redelivered) == ("a", (dlx, "k"), False)
    (record,) = dead.headers["x-death"]
    when = record.pop("time").replace(tzinfo=UTC)
    assert abs((datetime.now(UTC) - when).total_seconds()) < 60
    assert record == {"count": 1, "reason": "rejected", "queue": q, "exchange": x, "routing-keys": ["k"]}
    assert death_summary(dead, "first") == death_summary(dead, "last") == (q, "rejected", x)


def test_death_record_uses_the_field_types_that_typed_clients_cast_to(mq, wire, kind):
    q, dlq = mq.queue_with_dlq(kind)
    mq.put(q, "a", expiration="1")
    mq.wait_ready(dlq, 1)
    history = wire.get(wire.channel(), dlq).content.headers[b"x-death"]
    record, rest = split_field(history[5:])
    assert (history[:1], record[:1], rest) == (b"A", b"F", b"")
    assert {name: value[:1] for name, value in split_table(record[1:]).items()} == {
        b"count": b"l", b"reason": b"S", b"queue": b"S", b"time": b"T", b"exchange": b"S",
        b"routing-keys": b"A", b"original-expiration": b"S",
    }


def test_dead_letter_routing_key_replaces_the_key_and_the_record_keeps_the_old_one(mq, kind):
    dlx = mq.exchange()
    q, dlq = mq.queue(kind, dead_letter_exchange=dlx, dead_letter_routing_key="dead"), mq.bound(dlx, "dead")
    mq.put(q, "a")
    mq.get(q).nack(requeue=False)
    dead = mq.get(dlq)
    assert dead.route == (dlx, "dead")
    assert (dead.headers["x-death"][0]["exchange"], dead.headers["x-death"][0]["routing-keys"]) == ("", [q])


def test_dead_lettering_keeps_properties_and_headers(mq, kind):
    q, dlq = mq.queue_with_dlq(kind)
    props = {"content_type": "text/plain", "delivery_mode": 2, "priority": 3, "correlation_id": "c",
             "reply_to": "r", "message_id": "m", "timestamp": 1_700_000_000, "user_id": mq.user}
    mq.put(q, "a", headers={"mine": [1, {"k": "v"}]}, **props)
    mq.get(q).reject(requeue=False)
    dead = mq.get(dlq)
    assert {name: getattr(dead.props, name) for name in props} == props
    assert dead.headers["mine"] == [1, {"k": "v"}]


def test_messages_expired_by_queue_ttl_are_dead_lettered_in_order(mq, kind):
    q, dlq = mq.queue_with_dlq(kind, message_ttl=50)
    mq.put(q, *"abc")
    dead = mq.take(dlq, 3)
    assert [(m.text, deaths(m)) for m in dead] == [(text, [(q, "expired", 1)]) for text in "abc"]
    assert "original-expiration" not in dead[0].headers["x-death"][0]


def test_expiration_moves_into_the_death_record_and_does_not_apply_again(mq, kind):
    q, dlq = mq.queue_with_dlq(kind)
    mq.put(q, "a", expiration="30")
    mq.wait_ready(dlq, 1)
    mq.pause()
    dead = mq.get(dlq)
    assert dead.props.expiration is None
    assert dead.headers["x-death"][0]["original-expiration"] == "30"


def test_messages_dropped_from_the_head_are_dead_lettered_as_maxlen(mq, kind):
    q, dlq = mq.queue_with_dlq(kind, max_length=1)
    mq.put(q, *"abc")
    assert [(m.text, deaths(m)) for m in mq.take(dlq, 2)] == [(text, [(q, "maxlen", 1)]) for text in "ab"]


def test_multiple_nack_dead_letters_every_covered_message(mq, kind):
    q, dlq = mq.queue_with_dlq(kind)
    mq.put(q, *"abcd")
    mq.consume(q).take(4)[2].nack(requeue=False, multiple=True)
    mq.assert_holds(dlq, "a", "b", "c")


def test_ack_purge_and_delete_dead_letter_nothing(mq, kind):
    q, dlq = mq.queue_with_dlq(kind)
    mq.put(q, "acked", "purged")
    mq.get(q).ack()
    mq.ch.queue_purge(q)
    mq.put(q, "deleted")
    mq.ch.queue_delete(q)
    mq.assert_holds(dlq)


def test_ttl_retry_loop_counts_deaths_per_queue_and_reason(mq, kind):
    work = mq.queue_name()
    wait = mq.queue(kind, message_ttl=20, **dead_letter_to(work))
    mq.queue(kind, work, **dead_letter_to(wait))
    mq.put(work, "job")
    consumer = mq.consume(work)
    message = consumer.next()
    for attempt in (1, 2, 3):
        message.reject(requeue=False)
        message = consumer.next()
        assert deaths(message) == [(wait, "expired", attempt), (work, "rejected", attempt)]
        assert death_summary(message, "first") == (work, "rejected", "")
        assert death_summary(message, "last") == (wait, "expired", "")


def test_chain_of_queues_lists_the_latest_death_first(mq, kind):
    third, end = mq.queue_with_dlq(kind, message_ttl=10)
    second = mq.queue(kind, max_length=0, **dead_letter_to(third))
    first = mq.queue(kind, **dead_letter_to(second))
    mq.put(first, "a")
    mq.get(first).reject(requeue=False)
    assert deaths(mq.get(end)) == [(third, "expired", 1), (second, "maxlen", 1), (first, "rejected", 1)]


def test_cycle_without_a_rejection_does_not_spin(mq, kind):
    dlx = mq.exchange("fanout")
    q, watcher = mq.bound(dlx, kind=kind, message_ttl=10, dead_letter_exchange=dlx), mq.bound(dlx)
    mq.put(q, "a")
    mq.assert_holds(watcher, "a")


def test_rejected_message_may_be_dead_lettered_into_its_own_queue(mq, kind):
    q = mq.queue(kind, dead_letter_exchange="")
    mq.put(q, "a")
    for _ in range(3):
        mq.get(q).reject(requeue=False)
    assert deaths(mq.get(q)) == [(q, "rejected", 3)]


def test_dead_letter_exchange_may_be_declared_after_the_queue(mq, kind):
    dlx = mq.exchange_name()
    q = mq.queue(kind, dead_letter_exchange=dlx)
    mq.put(q, "a")
    dlq = mq.bound(mq.exchange("fanout", dlx))
    mq.get(q).reject(requeue=False)
    assert mq.get(dlq).text == "a"


def test_at_least_once_dead_lettering_delivers_with_the_same_history(mq):
    q, dlq = mq.queue_with_dlq("quorum", dead_letter_strategy="at-least-once", overflow="reject-publish")
    mq.put(q, "a")
    mq.get(q).reject(requeue=False)
    assert deaths(mq.get(dlq)) == [(q, "rejected", 1)]
