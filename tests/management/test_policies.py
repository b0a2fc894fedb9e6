"""Policies and operator policies on live queues and exchanges."""

import pika
from pika.exceptions import NackError

from support import Case, Json, differs, eventually, leveret_only, settled

OPERATOR = "operator-policies"


class Policies(Case):
    def setUp(self) -> None:
        super().setUp()
        self.amqp = self.channel()

    def holds(self, queue: str, payloads: str) -> None:
        def check() -> None:
            count = self.amqp.queue_declare(queue, passive=True).method.message_count
            self.assertEqual(count, len(payloads))

        eventually(check)
        self.assertEqual(self.payloads(queue), payloads)

    def shows(self, queue: str, **expected: Json) -> None:
        settled(lambda: self.assert_has(self.api.get(f"queues/{self.vhost}/{queue}"), expected))

    def test_the_smallest_limit_wins(self) -> None:
        for number, (argument, policy, operator) in enumerate([(1, 2, 3), (3, 1, 2), (2, 3, 1)]):
            for key in "max-length", "max-length-bytes":
                queue = f"{key}{number}"
                self.add_policy(queue, {key: policy})
                self.add_policy(queue, {key: operator}, OPERATOR)
                self.fill(self.amqp, queue, 4, **{key: argument})
                self.holds(queue, "3")
                merged = {key: min(policy, operator)}
                self.shows(queue, operator_policy=queue, effective_policy_definition=merged)

    def test_the_shortest_time_wins(self) -> None:
        for queue, argument, policy in ("a", 1, 3_600_000), ("b", 3_600_000, 1):
            self.add_policy(queue, {"message-ttl": policy})
            self.fill(self.amqp, queue, 1, message_ttl=argument)
            self.holds(queue, "")

    def test_arguments_win_otherwise(self) -> None:
        for queue in "by-policy", "by-argument":
            self.fill(self.amqp, queue, 0)
        letters = {"dead-letter-exchange": "", "dead-letter-routing-key": "by-policy"}
        self.add_policy("p", letters | {"max-length": 1}, pattern="^[ab]$")
        self.fill(self.amqp, "a", 2)
        self.fill(self.amqp, "b", 3, dead_letter_exchange="", dead_letter_routing_key="by-argument")
        self.holds("by-policy", "0")
        self.holds("by-argument", "01")

        self.add_policy("full", {"max-length": 1, "overflow": "reject-publish"}, pattern="^[cd]$")
        self.fill(self.amqp, "c", 2, overflow="drop-head")
        with self.assertRaises(NackError):
            self.fill(self.amqp, "d", 2)
        self.holds("c", "1")
        self.holds("d", "0")

    def test_only_the_highest_priority_that_fits_applies(self) -> None:
        self.add_policy("low", {"max-length-bytes": 1}, pattern="q", priority=-1)
        self.add_policy("high", {"max-length": 3}, pattern="q", priority=1)
        for name, definition, target in [
            ("exchanges", {"max-length": 2}, "exchanges"),
            ("quorum", {"max-length": 2}, "quorum_queues"),
            ("streams", {"max-length": 2}, "streams"),
            ("not-for-classic", {"max-length": 2, "max-age": "1D"}, "all"),
        ]:
            self.add_policy(name, definition, pattern="q", priority=2, **{"apply-to": target})
        self.fill(self.amqp, "a-q-b", 4)
        self.holds("a-q-b", "123")
        self.shows("a-q-b", policy="high", effective_policy_definition={"max-length": 3})
        self.api.delete(f"policies/{self.vhost}/high")
        self.holds("a-q-b", "3")
        self.api.delete(f"policies/{self.vhost}/low")
        self.shows("a-q-b", effective_policy_definition={})
        self.fill(self.amqp, "a-q-b", 2)
        self.holds("a-q-b", "301")

    def test_delivery_limit_on_a_classic_queue(self) -> None:
        for target, left in ("queues", "0"), ("classic_queues", differs(rabbitmq="0", leveret="")):
            self.add_policy(target, {"delivery-limit": 0}, **{"apply-to": target})
            self.fill(self.amqp, target, 1)
            self.amqp.basic_reject(self.amqp.basic_get(target)[0].delivery_tag)
            self.holds(target, left)

    def test_messages_that_are_already_there(self) -> None:
        for queue, count in ("dead", 0), ("cut", 3), ("full", 3), ("aging", 2):
            self.fill(self.amqp, queue, count)
        letters = {"dead-letter-exchange": "", "dead-letter-routing-key": "dead"}
        self.add_policy("cut", letters | {"max-length": 1})
        self.holds("cut", "2")
        self.holds("dead", "01")
        self.add_policy("full", {"max-length": 1, "overflow": "reject-publish"})
        self.holds("full", differs(rabbitmq="2", leveret="012"))

        self.add_policy("aging", {"message-ttl": 0})
        self.shows("aging", policy="aging")
        self.amqp.basic_publish("", "aging", b"new")
        self.holds("aging", "01")

    def test_expires(self) -> None:
        self.fill(self.amqp, "q", 1)
        self.add_policy("q", {"expires": 1}, OPERATOR)
        eventually(lambda: self.assertEqual(self.api.get(f"queues/{self.vhost}"), []))

    def test_alternate_exchange(self) -> None:
        for queue, exchange in ("by-policy", "amq.fanout"), ("by-argument", "amq.direct"):
            self.fill(self.amqp, queue, 0)
            self.amqp.queue_bind(queue, exchange, "k")
        self.amqp.exchange_declare("x1")
        self.amqp.exchange_declare("x2", arguments={"alternate-exchange": "amq.direct"})
        self.add_policy("p", {"alternate-exchange": "amq.fanout"}, pattern="^x")
        self.amqp.exchange_declare("x3")
        for number in "123":
            self.amqp.basic_publish(f"x{number}", "k", number)
        self.assertEqual(self.api.get(f"exchanges/{self.vhost}/x1")["policy"], "p")
        self.api.delete(f"policies/{self.vhost}/p")
        self.amqp.basic_publish("x1", "k", b"4")
        self.holds("by-policy", "13")
        self.holds("by-argument", "2")

    @leveret_only
    def test_a_new_limit_refuses_nothing_unheard(self) -> None:
        channel = self.connect().channel()
        self.fill(channel, "q", 0)
        channel.tx_select()
        for body in "012":
            channel.basic_publish("", "q", body, pika.BasicProperties(delivery_mode=2))
        channel.queue_declare("q", passive=True)
        self.add_policy("q", {"max-length": 1, "overflow": "reject-publish"})
        channel.tx_commit()
        self.assertEqual(self.payloads("q"), "012")
