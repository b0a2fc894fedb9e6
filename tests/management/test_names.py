"""Awkward names through every interface, and the same refusals over AMQP and HTTP."""

import pika
from pika.exceptions import AMQPError

from support import (
    EVERYTHING,
    MESSAGE,
    PEEK,
    Case,
    escape,
    leveret_only,
    pick,
    settled,
)

NAMES = ["a/b/", "100%", "%2F", " a b+c ", "订单/队列", "?a=b&c#d~", "n" * 255, "长" * 85]


class Names(Case):
    def test_names_work_everywhere(self) -> None:
        """One name serves as vhost, user, queue, exchange, policy and routing key."""
        for name in NAMES:
            with self.subTest(name[:20]):
                n = escape(self.add_vhost(name))
                self.add_user("management", name)
                self.api.put(f"permissions/{n}/{n}", EVERYTHING)
                self.api.put(f"policies/{n}/{n}", {"pattern": "", "definition": {"max-length": 9}})
                api, channel = self.http(name), self.channel(name, name)
                api.put(f"exchanges/{n}/{n}", {"durable": True})
                channel.queue_declare(name, durable=True)
                api.post(f"bindings/{n}/e/{n}/q/{n}", {"routing_key": name})
                channel.basic_publish(name, name, b"hi")
                api.post(f"exchanges/{n}/{n}/publish", MESSAGE | {"routing_key": name})
                got = api.post(f"queues/{n}/{n}/get", PEEK)
                self.assertEqual(pick(got, "exchange") + pick(got, "routing_key"), [name] * 4)
                settled(lambda name=name: self.assert_counted(name))

                export = {
                    kind: [item for item in items if item["vhost"] == name]
                    for kind, items in self.api.get("definitions").items()
                    if kind in ("queues", "exchanges", "policies", "bindings")
                }
                [binding] = api.get(f"bindings/{n}/e/{n}/q/{n}")
                api.delete(f"bindings/{n}/e/{n}/q/{n}/{escape(binding['properties_key'])}")
                for kind in "queues", "exchanges", "policies":
                    self.assertEqual(pick(export[kind]), [name])
                    self.api.delete(f"{kind}/{n}/{n}")
                self.api.post(f"definitions/{n}", export)
                channel.basic_publish(name, name, b"again")
                self.assertEqual(channel.basic_get(name, auto_ack=True)[2], b"again")

    def assert_counted(self, name: str) -> None:
        each = self.scrape("/metrics/per-object")
        self.assertEqual(each.sum("queue_messages", vhost=name, queue=name), 2)
        chosen = self.scrape(f"/metrics/detailed?family=queue_coarse_metrics&vhost={escape(name)}")
        self.assertEqual(chosen.sum("detailed_queue_messages"), 2)

    def test_both_protocols_refuse_the_same(self) -> None:
        v = self.vhost
        self.fill(self.channel(), "q", 0)
        self.channel().exchange_declare("inner", internal=True)
        rows = [
            ("queue_declare", ("amq.q",), "PUT", f"queues/{v}/amq.q", {}),
            ("queue_declare", ("q",), "PUT", f"queues/{v}/q", {}),
            ("exchange_declare", ("amq.x",), "PUT", f"exchanges/{v}/amq.x", {}),
            ("exchange_declare", ("x", "odd"), "PUT", f"exchanges/{v}/x", {"type": "odd"}),
            ("exchange_delete", ("amq.topic",), "DELETE", f"exchanges/{v}/amq.topic", None),
            ("exchange_delete", ("",), "DELETE", f"exchanges/{v}/amq.default", None),
            ("queue_bind", ("q", ""), "POST", f"bindings/{v}/e/amq.default/q/q", {}),
            ("basic_publish", ("inner", "", b""), "POST", f"exchanges/{v}/inner/publish", MESSAGE),
            (
                "queue_bind",
                ("q", "amq.match", "", {"x-match": "odd"}),
                *("POST", f"bindings/{v}/e/amq.match/q/q", {"arguments": {"x-match": "odd"}}),
            ),
        ]
        for table in [
            {"x-message-ttl": -1},
            {"x-message-ttl": "1"},
            {"x-expires": 0},
            {"x-max-priority": 256},
            {"x-overflow": "odd"},
            {"x-dead-letter-routing-key": "k"},
        ]:
            request = "PUT", f"queues/{v}/n", {"arguments": table}
            rows.append(("queue_declare", ("n", False, False, False, False, table), *request))
        for properties in {"expiration": "1.5"}, {"user_id": "bob"}, {"headers": {"CC": "k"}}:
            request = (
                "POST",
                f"exchanges/{v}/amq.direct/publish",
                MESSAGE | {"properties": properties},
            )
            arguments = "amq.direct", "k", b"", pika.BasicProperties(**properties)
            rows.append(("basic_publish", arguments, *request))
        for operation, arguments, *request in rows:
            with self.subTest(str(request)):
                with self.assertRaises(AMQPError) as refusal:
                    getattr(self.channel(), operation)(*arguments)
                code, text = refusal.exception.args
                reply = self.api.send(*request)
                self.assert_status(reply, 400 if code == 406 or "publish" in operation else 401)
                if code == 406:
                    self.assertIn(text.partition(" - ")[2], reply.json["reason"])
        self.assertEqual(pick(self.api.get(f"queues/{v}")), ["q"])

    @leveret_only
    def test_http_refuses_what_amqp_cannot_say(self) -> None:
        v, long = self.vhost, "长" * 85 + "n"
        self.api.put(f"queues/{v}/q")
        publish, nested = f"exchanges/{v}/amq.default/publish", {}
        for _ in range(40):
            nested = {"a": nested}
        for method, path, body in [
            *(("PUT", f"{kind}/{v}/{escape(long)}", {}) for kind in ("queues", "exchanges")),
            ("PUT", f"vhosts/{escape(long)}", {}),
            ("PUT", f"queues/{v}/n", {"arguments": {long: 1}}),
            ("PUT", f"queues/{v}/n", {"arguments": nested}),
            ("POST", f"bindings/{v}/e/amq.direct/q/q", {"routing_key": long}),
            ("POST", f"definitions/{v}", {"queues": [{"name": long}]}),
            ("POST", publish, MESSAGE | {"routing_key": long}),
            ("POST", publish, MESSAGE | {"properties": {"message_id": long}}),
            ("POST", publish, MESSAGE | {"properties": {"priority": 256}}),
            ("POST", publish, MESSAGE | {"properties": {"headers": nested}}),
            ("POST", publish, MESSAGE | {"properties": {"headers": {"a": "a" * 200_000}}}),
        ]:
            with self.subTest(f"{path:.40} {body!r:.120}"):
                self.assert_status(self.api.send(method, path, body), 400)
        self.assertEqual(pick(self.api.get(f"queues/{v}")), ["q"])

    def test_an_exclusive_queue_stays_its_owners(self) -> None:
        self.channel().queue_declare("q", exclusive=True)
        queue = f"queues/{self.vhost}/q"
        self.assertTrue(self.api.get(queue)["exclusive"])
        for method, path, body in [
            ("POST", f"{queue}/get", PEEK),
            ("DELETE", f"{queue}/contents", None),
            ("POST", f"bindings/{self.vhost}/e/amq.direct/q/q", {}),
            ("DELETE", queue, None),
        ]:
            with self.subTest(f"{method} {path}"):
                self.assert_status(self.api.send(method, path, body), 400, "exclusive access")
