"""Declaring, binding, purging and deleting queues and exchanges."""

import pytest
from pika.spec import Basic, Exchange, Queue

from harness import x_args


def test_equivalent_redeclare_keeps_the_queue_and_reports_its_counts(mq, kind):
    q = mq.queue(kind, max_length=10)
    mq.put(q, "a", "b", "c")
    mq.consume(q, prefetch=1).next()
    mq.wait_ready(q, 2)
    ok = mq.ch.queue_declare(q, durable=True, arguments=x_args(max_length=10, queue_type=kind)).method
    assert (ok.queue, ok.message_count, ok.consumer_count) == (q, 2, 1)


@pytest.mark.parametrize(
    "flags", [{"durable": False}, {"durable": True, "auto_delete": True}], ids=["durable", "auto_delete"]
)
def test_redeclaring_a_queue_with_other_flags_is_406(mq, wire, flags):
    wire.refused(Queue.Declare(queue=mq.queue(), arguments=x_args(queue_type="classic"), **flags), 406)


def test_redeclaring_a_queue_with_a_changed_missing_or_added_argument_is_406(mq, wire, kind):
    q = mq.queue(kind, message_ttl=60000)
    for arguments in ({"message_ttl": 60001}, {}, {"message_ttl": 60000, "max_length": 1}):
        declare = Queue.Declare(queue=q, durable=True, arguments=x_args(queue_type=kind, **arguments))
        assert "inequivalent arg" in wire.refused(declare, 406).reply_text


def test_redeclaring_a_queue_as_another_type_is_406(mq, wire, kind):
    other = "quorum" if kind == "classic" else "classic"
    wire.refused(Queue.Declare(queue=mq.queue(kind), durable=True, arguments=x_args(queue_type=other)), 406)


def test_queue_declared_without_a_type_is_equivalent_to_classic(mq):
    q = mq.queue_name()
    mq.ch.queue_declare(q, durable=True)
    mq.queue("classic", q)
    mq.ch.queue_declare(mq.queue("classic"), durable=True)


def test_unknown_queue_arguments_are_accepted_and_not_compared(mq, kind):
    mq.queue(kind, mq.queue(kind, check_owner="a"), check_owner="b")


def test_invalid_queue_arguments_are_406_and_create_nothing(mq, wire, kind):
    q = mq.queue_name()
    for bad in ({"message_ttl": -1}, {"message_ttl": "soon"}, {"expires": 0}, {"max_length": -1},
                {"overflow": "explode"}, {"dead_letter_exchange": 7}, {"dead_letter_routing_key": "no-exchange"}):
        wire.refused(Queue.Declare(queue=q, durable=True, arguments=x_args(queue_type=kind, **bad)), 406)
    assert not mq.queue_exists(q)


def test_passive_declare_ignores_flags_and_arguments(mq, kind):
    q = mq.queue(kind)
    assert mq.ch.queue_declare(q, passive=True, auto_delete=True, arguments=x_args(max_length=1)).method.queue == q
    mq.ch.exchange_declare(mq.exchange("topic"), "fanout", passive=True, durable=True)


def test_using_a_missing_queue_is_404(mq, wire):
    q = mq.queue_name()
    for method in (Queue.Declare(queue=q, passive=True), Queue.Bind(queue=q, exchange="amq.direct"),
                   Queue.Purge(queue=q), Basic.Get(queue=q), Basic.Consume(queue=q)):
        assert wire.refused(method, 404).reply_text.startswith(f"NOT_FOUND - no queue '{q}'")


def test_using_a_missing_exchange_is_404(mq, wire):
    x, real = mq.exchange_name(), mq.exchange()
    for method in (Exchange.Declare(exchange=x, passive=True), Queue.Bind(queue=mq.queue(), exchange=x),
                   Exchange.Bind(source=x, destination=real), Exchange.Bind(source=real, destination=x)):
        assert wire.refused(method, 404).reply_text.startswith(f"NOT_FOUND - no exchange '{x}'")


def test_deleting_or_unbinding_what_is_not_there_succeeds(mq):
    assert mq.ch.queue_delete(mq.queue_name()).method.message_count == 0
    mq.ch.exchange_delete(mq.exchange_name())
    mq.ch.queue_unbind(mq.queue(), mq.exchange(), "never-bound")
    mq.ch.exchange_unbind(mq.exchange(), mq.exchange(), "never-bound")


def test_server_named_queues_are_distinct_and_usable(mq):
    first, second = (mq.ch.queue_declare("", exclusive=True).method.queue for _ in range(2))
    assert first != second and first.startswith("amq.gen-")
    mq.put(first, "a")
    assert (mq.ready(first), mq.ready(second)) == (1, 0)


def test_queue_name_may_be_255_bytes_of_any_text(mq, kind):
    q = mq.queue(kind, mq.queue_name(" /../ü*#%:".ljust(214, "n")))
    assert len(q.encode()) == 255
    mq.put(q, "a")
    assert mq.drain(q) == ["a"]


def test_new_names_under_amq_are_403(mq, wire):
    wire.refused(Queue.Declare(queue="amq.check-reserved", durable=True), 403)
    wire.refused(Exchange.Declare(exchange="amq.check-reserved"), 403)


def test_standard_exchanges_exist_and_can_be_redeclared(mq):
    for name, type in (("direct", "direct"), ("fanout", "fanout"), ("topic", "topic"),
                       ("headers", "headers"), ("match", "headers")):
        mq.ch.exchange_declare(f"amq.{name}", type, durable=True)


def test_built_in_exchanges_cannot_be_deleted_nor_the_default_one_changed(mq, wire):
    q, x = mq.queue(), mq.exchange()
    for method in (Exchange.Delete(exchange="amq.match"), Exchange.Delete(exchange=""),
                   Exchange.Declare(exchange="", durable=True), Queue.Bind(queue=q, exchange="", routing_key="k"),
                   Queue.Unbind(queue=q, exchange="", routing_key=q), Exchange.Bind(source=x, destination="")):
        wire.refused(method, 403)


def test_redeclaring_an_exchange_differently_is_406(mq, wire):
    x = mq.exchange("direct")
    for change in ({"type": "topic"}, {"durable": True}, {"auto_delete": True}, {"internal": True},
                   {"arguments": {"alternate-exchange": "other"}}):
        wire.refused(Exchange.Declare(exchange=x, **change), 406)


def test_unknown_exchange_type_is_406(mq, wire):
    wire.refused(Exchange.Declare(exchange=mq.exchange_name(), type="no-such-type"), 406)


def test_exclusive_queue_is_locked_against_other_connections(mq, wire):
    q = mq.ch.queue_declare(mq.queue_name(), exclusive=True).method.queue
    for method in (Queue.Declare(queue=q, exclusive=True), Queue.Declare(queue=q, passive=True),
                   Queue.Bind(queue=q, exchange="amq.direct"), Queue.Purge(queue=q), Queue.Delete(queue=q),
                   Basic.Get(queue=q), Basic.Consume(queue=q)):
        wire.refused(method, 405)


def test_exclusive_queue_outlives_its_channel_and_accepts_messages_from_anyone(mq):
    owner = mq.connect()
    with owner.channel() as first:
        q = first.queue_declare("", exclusive=True).method.queue
    mq.put(q, "a")
    assert mq.get(q, owner.channel()).text == "a"


def test_exclusive_queue_goes_with_its_connection_even_if_durable(mq, wire):
    q = mq.queue_name()
    wire.call(wire.channel(), Queue.Declare(queue=q, exclusive=True, durable=True), Queue.DeclareOk)
    wire.drop()
    mq.until(lambda: not mq.queue_exists(q))


def test_auto_delete_queue_goes_with_its_last_consumer(mq):
    q = mq.queue(auto_delete=True)
    first, second = mq.consume(q), mq.consume(q)
    first.cancel()
    mq.pause()
    assert mq.consumers(q) == 1
    second.channel.close()
    mq.until(lambda: not mq.queue_exists(q))


def test_auto_delete_queue_that_never_had_a_consumer_stays(mq):
    q = mq.queue(auto_delete=True)
    mq.put(q, "a")
    with mq.channel() as ch:
        mq.get(q, ch, auto_ack=True)
    mq.pause()
    assert mq.queue_exists(q)


def test_auto_delete_exchange_goes_with_its_last_binding(mq):
    x = mq.exchange(auto_delete=True)
    first, second = mq.bound(x, "a"), mq.bound(x, "b")
    mq.ch.queue_unbind(first, x, "a")
    assert mq.exchange_exists(x)
    mq.ch.queue_delete(second)
    mq.until(lambda: not mq.exchange_exists(x))


def test_delete_reports_the_messages_it_discards_and_forgets_bindings(mq, kind):
    x = mq.exchange("fanout")
    q = mq.bound(x, kind=kind)
    mq.put(q, "a", "b")
    assert mq.ch.queue_delete(q).method.message_count == 2
    mq.queue(kind, q)
    mq.send(x, "")
    assert mq.drain(q) == []


def test_delete_if_empty_or_if_unused_spares_a_queue_that_is_neither(mq, wire):
    q = mq.queue()
    mq.put(q, "a")
    wire.refused(Queue.Delete(queue=q, if_empty=True), 406)
    consumer = mq.consume(q, auto_ack=True)
    consumer.next()
    wire.refused(Queue.Delete(queue=q, if_unused=True), 406)
    consumer.cancel()
    mq.ch.queue_delete(q, if_unused=True, if_empty=True)
    assert not mq.queue_exists(q)


def test_delete_if_unused_spares_an_exchange_with_bindings(mq, wire):
    x = mq.exchange()
    q = mq.bound(x, "k")
    wire.refused(Exchange.Delete(exchange=x, if_unused=True), 406)
    mq.ch.queue_unbind(q, x, "k")
    mq.ch.exchange_delete(x, if_unused=True)
    assert not mq.exchange_exists(x)


def test_purge_removes_ready_messages_only(mq, kind):
    q = mq.queue(kind)
    mq.put(q, "held", "b", "c")
    held = mq.get(q)
    assert mq.ch.queue_purge(q).method.message_count == 2
    held.reject(requeue=True)
    mq.assert_holds(q, "held")


def test_nowait_methods_take_effect_without_a_reply(mq, wire, kind):
    ch, q, x, inner = wire.channel(), mq.queue_name(), mq.exchange_name(), mq.exchange_name()
    for method in (Exchange.Declare(exchange=x, nowait=True), Exchange.Declare(exchange=inner, nowait=True),
                   Queue.Declare(queue=q, durable=True, nowait=True, arguments=x_args(queue_type=kind)),
                   Exchange.Bind(source=x, destination=inner, routing_key="k", nowait=True),
                   Queue.Bind(queue=q, exchange=inner, routing_key="k", nowait=True),
                   Queue.Purge(queue=q, nowait=True)):
        wire.send(ch, method)
    wire.ping(ch)
    mq.send(x, "k", "a")
    assert mq.drain(q) == ["a"]
    wire.send(ch, Queue.Delete(queue=q, nowait=True))
    wire.send(ch, Exchange.Delete(exchange=x, nowait=True))
    wire.ping(ch)
    assert not mq.queue_exists(q) and not mq.exchange_exists(x)


def test_nowait_method_still_reports_its_error(mq, wire):
    wire.refused(Queue.Bind(queue=mq.queue(), exchange=mq.exchange_name(), nowait=True), 404)


def test_empty_queue_name_means_the_last_queue_declared_on_the_channel(mq, wire):
    ch, x, first, last = wire.channel(), mq.exchange(), mq.queue_name(), mq.queue_name()
    for name in (first, last):
        wire.call(ch, Queue.Declare(queue=name, durable=True), Queue.DeclareOk)
    wire.call(ch, Queue.Bind(queue="", exchange=x, routing_key="k"), Queue.BindOk)
    for text in "ab":
        mq.send(x, "k", text)
    assert wire.get(ch, "").content.body == b"a"
    assert wire.call(ch, Queue.Purge(queue=""), Queue.PurgeOk).message_count == 1
    wire.call(ch, Queue.Delete(queue=""), Queue.DeleteOk)
    assert mq.queue_exists(first) and not mq.queue_exists(last)


def test_empty_queue_name_is_404_on_a_channel_that_declared_nothing(wire):
    wire.refused(Basic.Get(queue=""), 404)
