"""What each endpoint returns about a broker at work."""

import pika

import shapes as s
from shapes import fields
from support import (
    LEVERET,
    MESSAGE,
    PEEK,
    Case,
    Json,
    differs,
    escape,
    eventually,
    host_and_port,
    pick,
    settled,
)

OK = fields("status")
IDLE_VHOST = s.METADATA | fields("name", flag="tracing", cluster_state=dict)
SHAPES = {
    "overview": s.OVERVIEW,
    "cluster-name": fields("name"),
    "version": str,
    "auth": fields(flag="oauth_enabled"),
    "whoami": fields("name", flag="is_internal_user", tags=[str]),
    "extensions": list,
    "nodes": [s.NODE],
    "nodes/{node}": s.NODE,
    "nodes/{node}/memory": {"memory": {"total": fields(count="rss allocated")}},
    "nodes/{node}/memory/relative": {"memory": fields(count="total")},
    "vhosts": [IDLE_VHOST],
    "vhosts/{v}": s.VHOST,
    "vhosts/{v}/permissions": [s.PERMISSION],
    "vhosts/{v}/topic-permissions": [s.TOPIC_PERMISSION],
    "vhosts/{v}/connections": [s.CONNECTION],
    "vhosts/{v}/channels": [s.CHANNEL],
    "vhost-limits": [fields("vhost", value=dict)],
    "vhost-limits/{v}": [fields("vhost", value=fields(count="max-queues"))],
    "users": [s.USER],
    "users/without-permissions": list,
    "users/{user}": s.USER | {"limits": fields(count="max-channels")},
    "users/{user}/permissions": [s.PERMISSION],
    "users/{user}/topic-permissions": [s.TOPIC_PERMISSION],
    "user-limits": [fields("user", value=dict)],
    "user-limits/{user}": [fields("user", value=fields(count="max-channels"))],
    "permissions": [s.PERMISSION],
    "permissions/{v}/{user}": s.PERMISSION,
    "topic-permissions": [s.TOPIC_PERMISSION],
    "topic-permissions/{v}/{user}": [s.TOPIC_PERMISSION],
    "topic-permissions/{v}/{user}/amq.topic": [s.TOPIC_PERMISSION],
    "queues": [s.QUEUE_DEFINITION],
    "queues/detailed?name=busy&page=1": {"items": [s.DETAILED_QUEUE]},
    "queues/{v}": [s.QUEUE],
    "queues/{v}?disable_stats=true&enable_queue_totals=true": [
        s.BARE_QUEUE | fields(count="messages messages_ready messages_unacknowledged")
    ],
    "queues/{v}/busy": s.ONE_QUEUE,
    "queues/{v}/busy/bindings": [s.BINDING],
    "exchanges": [s.EXCHANGE],
    "exchanges/{v}": [s.EXCHANGE],
    "exchanges/{v}/amq.default": s.EXCHANGE,
    "exchanges/{v}/x": s.ONE_EXCHANGE,
    "exchanges/{v}/x/bindings/source": [s.BINDING],
    "exchanges/{v}/x/bindings/destination": [s.BINDING],
    "bindings": [s.BINDING],
    "bindings/{v}": [s.BINDING],
    "bindings/{v}/e/x/q/busy": [s.BINDING],
    "bindings/{v}/e/x/q/busy/k": s.BINDING,
    "bindings/{v}/e/amq.fanout/e/x": [s.BINDING],
    "bindings/{v}/e/amq.fanout/e/x/~": s.BINDING,
    "connections": [s.CONNECTION],
    "connections/{connection}": s.CONNECTION,
    "connections/{connection}/channels": [s.CHANNEL],
    "connections/username/{user}": [fields("name vhost user node")],
    "channels": [s.CHANNEL],
    "channels/{connection}%20(1)": s.ONE_CHANNEL,
    "consumers": [s.CONSUMER],
    "consumers/{v}": [s.CONSUMER],
    "policies": [s.POLICY],
    "policies/{v}": [s.POLICY],
    "policies/{v}/p": s.POLICY,
    "operator-policies": [s.POLICY],
    "operator-policies/{v}": [s.POLICY],
    "operator-policies/{v}/busy": s.POLICY,
    "parameters": [s.PARAMETER],
    "parameters/vhost-limits": [s.PARAMETER],
    "parameters/vhost-limits/{v}": [s.PARAMETER],
    "parameters/vhost-limits/{v}/limits": s.PARAMETER,
    "global-parameters": [s.GLOBAL_PARAMETER],
    "global-parameters/{v}": s.GLOBAL_PARAMETER,
    "definitions": s.DEFINITIONS,
    "definitions/{v}": s.VHOST_DEFINITIONS,
    "feature-flags": [s.FEATURE | fields("stability")],
    "deprecated-features": [s.FEATURE | fields("deprecation_phase")],
    "deprecated-features/used": list,
    "auth/attempts/{node}": [
        fields("protocol", "auth_attempts auth_attempts_failed auth_attempts_succeeded")
    ],
    "auth/attempts/{node}/source": list,
    "auth/hash_password/secret": fields("ok"),
    "aliveness-test/%2F": OK,
    "health/checks/port-listener/{port}": OK | fields(count="port"),
    "health/checks/protocol-listener/amqp": OK,
}
HEALTHY = """alarms local-alarms virtual-hosts node-is-quorum-critical is-in-service
    below-node-connection-limit ready-to-serve-clients reached-target-cluster-size
    metadata-store/initialized metadata-store/initialized/with-data certificate-expiration/1/months
    quorum-queues-without-elected-leaders/all-vhosts/ protocol-listener/amqp,http"""


def keys(value: Json) -> set[str]:
    if isinstance(value, dict):
        return set(value) | keys(list(value.values()))
    return set().union(*map(keys, value)) if isinstance(value, list) else set()


class Endpoints(Case):
    def work(self) -> None:
        """Leaves the queue `busy` with three ready messages and two unacknowledged ones."""
        self.user = self.add_user("management")
        self.amqp = channel = self.channel(self.user)
        self.fill(channel, "busy", 0)
        channel.exchange_declare("x")
        channel.queue_bind("busy", "x", "k")
        channel.exchange_bind("x", "amq.fanout", "")
        self.add_policy("p", {"max-length": 100}, pattern="busy|x")
        self.add_policy("busy", {"max-length": 50}, "operator-policies")
        for _ in range(6):
            channel.basic_publish("x", "k", b"hi", pika.BasicProperties(timestamp=5))
        channel.basic_get("busy", auto_ack=True)
        channel.basic_qos(prefetch_count=2)
        channel.basic_consume("busy", lambda *_: None, consumer_tag="tag")
        eventually(lambda: self.check(f"queues/{self.vhost}/busy", messages_unacknowledged=2))
        self.connection = self.only_connection()

    def only_connection(self) -> str:
        path = f"vhosts/{self.vhost}/connections"
        settled(lambda: self.assertEqual(len(self.api.get(path)), 1))
        return escape(self.api.get(path)[0]["name"])

    def check(self, path: str, part: str = "", **expected: Json) -> None:
        def check() -> None:
            reply = self.api.get(path)
            self.assert_has(reply[part] if part else reply, expected)

        settled(check)

    def test_shapes(self) -> None:
        self.work()
        v, user = self.vhost, self.user
        topic = {"exchange": "amq.topic", "write": "a", "read": "b"}
        self.api.put(f"topic-permissions/{v}/{user}", topic)
        self.api.put(f"vhost-limits/{v}/max-queues", {"value": 9})
        self.api.put(f"user-limits/{user}/max-channels", {"value": 9})
        self.api.put(f"global-parameters/{v}", {"value": {"a": 1}})
        self.remove_later(f"global-parameters/{v}")
        names = {"v": v, "user": user, "node": self.node_name(), "connection": self.connection}
        names["port"] = host_and_port(self.addresses.amqp)[1]
        seen = set()
        for template, shape in SHAPES.items():
            path = template.format(**names)
            with self.subTest(template):
                settled(lambda p=path, t=shape: self.assertFalse(s.mismatches(self.api.get(p), t)))
                reply = self.api.send("GET", path)
                self.assertEqual(reply.headers.get_content_type(), "application/json")
                seen |= keys(reply.json)
        erlang = set(s.ABSENT.split())
        self.assertEqual(seen & erlang, differs(rabbitmq=erlang, leveret=set()))

    def test_values(self) -> None:
        self.work()
        v, user = self.vhost, self.user
        queue, channel = f"queues/{v}/busy", f"channels/{self.connection}%20(1)"
        depths = {"messages": 5, "messages_ready": 3, "messages_unacknowledged": 2}
        traffic = {"publish": 6, "deliver": 2, "get_no_ack": 1, "deliver_get": 3, "ack": 0}
        self.check(queue, **depths, consumers=1, state="running", type="classic")
        self.check(queue, message_bytes=10, message_bytes_ready=6, message_bytes_unacknowledged=4)
        self.check(queue, arguments={"x-queue-type": "classic"}, head_message_timestamp=5)
        self.check(f"vhosts/{v}", **depths)
        for path in queue, channel, f"vhosts/{v}":
            self.check(path, "message_stats", **traffic)
        self.check(f"exchanges/{v}/x", "message_stats", publish_in=6, publish_out=6)
        self.check(channel, confirm=True, prefetch_count=2, consumer_count=1, number=1, user=user)
        self.check(channel, messages_unacknowledged=2, transactional=False)
        connection = f"connections/{self.connection}"
        self.check(connection, user=user, vhost=v, channels=1, state="running", ssl=False)
        self.check(connection, protocol="AMQP 0-9-1", auth_mechanism="PLAIN", frame_max=131072)
        consumer = {"consumer_tag": "tag", "queue": {"name": "busy", "vhost": v}, "active": True}
        settled(lambda: self.assert_has(self.api.get(f"consumers/{v}")[0], consumer))
        settled(lambda: self.assert_has(self.http(user).get("overview")["queue_totals"], depths))
        totals = {"queues": 1, "connections": 1, "channels": 1, "exchanges": 8}
        settled(lambda: self.assert_has(self.http(user).get("overview")["object_totals"], totals))

        self.amqp.basic_cancel("tag")
        self.amqp.close()
        self.check(queue, messages_ready=5, messages_unacknowledged=0, consumers=0)
        self.api.delete(f"{queue}/contents")
        self.check(queue, messages=0, message_bytes=0)

    def test_rates_and_history(self) -> None:
        channel = self.channel()
        self.fill(channel, "q", 1)
        ages = "&".join(f"{k}_age=60&{k}_incr=5" for k in ("lengths", "msg_rates", "data_rates"))
        v, connection = self.vhost, self.only_connection()
        history = {"samples": [fields(count="sample timestamp")]}
        history |= dict.fromkeys(("rate", "avg", "avg_rate"), s.NUMBER)
        published = {"message_stats": {"publish_details": history}}
        queued = {"messages_details": history}
        expected = {
            f"queues/{v}/q?{ages}": published | queued,
            f"vhosts/{v}?{ages}": published | queued | {"recv_oct_details": history},
            f"overview?{ages}": published | {"queue_totals": queued},
            f"exchanges/{v}/amq.default?{ages}": {"message_stats": {"publish_in_details": history}},
            f"connections/{connection}?{ages}": {"recv_oct_details": history},
            f"channels/{connection}%20(1)?{ages}": published,
            f"nodes/{self.node_name()}?node_stats_age=60&node_stats_incr=5": {
                "mem_used_details": history
            },
        }

        def rising() -> None:
            channel.basic_publish("", "q", b"")
            queue = self.api.get(f"queues/{v}/q?{ages}")
            details = queue["message_stats"]["publish_details"]
            self.assertGreater(details["rate"], 0)
            self.assertGreater(details["samples"][0]["sample"], 0)
            for column in "timestamp", "sample":
                values = pick(details["samples"], column)
                self.assertEqual(values, sorted(values, reverse=True))

        eventually(rising)
        for path, shape in expected.items():
            with self.subTest(path):
                settled(lambda p=path, t=shape: self.assertFalse(s.mismatches(self.api.get(p), t)))
        self.assertNotIn("samples", self.api.get(f"queues/{v}/q")["messages_details"])

    def test_health(self) -> None:
        for path in ["healthchecks/node", *(f"health/checks/{name}" for name in HEALTHY.split())]:
            with self.subTest(path):
                self.assertEqual(self.api.get(path)["status"], "ok")
        for name, missing in ("port-listener/1", 1), ("protocol-listener/mqtt", ["mqtt"]):
            reply = self.api.send("GET", f"health/checks/{name}")
            self.assert_status(reply, 503, "No active listener")
            self.assert_has(reply.json, {"status": "failed", "missing": missing})

    def test_publish_and_get(self) -> None:
        queue = f"queues/{self.vhost}/q"
        publish = f"exchanges/{self.vhost}/amq.default/publish"
        self.api.put(queue, {"durable": True})
        self.assertEqual(self.api.post(publish, MESSAGE), {"routed": False})
        properties = {
            **dict.fromkeys(("content_type", "content_encoding", "correlation_id", "type"), "é"),
            **dict.fromkeys(("reply_to", "message_id", "app_id"), "a"),
            **{"delivery_mode": 2, "priority": 3, "timestamp": 9, "expiration": "99999"},
            **{"user_id": "guest", "headers": {"n": 1, "f": 1.5, "a": [True, {"s": "中"}]}},
        }
        message = MESSAGE | {"routing_key": "q"}
        binary = {"payload": "/wAB", "payload_encoding": "base64"}
        for extra in {"properties": properties}, binary, {"payload": "abcdef"}:
            self.assertEqual(self.api.post(publish, message | extra), {"routed": True})

        first, second, _ = self.api.post(f"{queue}/get", PEEK)
        expected = {"exchange": "", "payload_bytes": 2, "redelivered": False, "message_count": 2}
        self.assertEqual(first, message | expected | {"properties": properties})
        self.assert_has(second, binary | {"payload_bytes": 3})
        self.assertFalse(second["properties"])
        for options, expected, left in [
            ({"encoding": "base64"}, {"payload": "aGk=", "redelivered": True}, "hi/wABabcdef"),
            ({"ackmode": "reject_requeue_true"}, {"payload": "hi"}, "hi/wABabcdef"),
            ({"ackmode": "ack_requeue_false"}, {"payload": "hi"}, "/wABabcdef"),
            ({"ackmode": "reject_requeue_false"}, binary, "abcdef"),
            ({"truncate": 2, "count": "1"}, {"payload": "ab", "payload_bytes": 6}, "abcdef"),
        ]:
            [got] = self.api.post(f"{queue}/get", PEEK | {"count": 1} | options)
            self.assert_has(got, expected)
            self.assertEqual(self.payloads("q"), left)

    def test_closing_connections(self) -> None:
        connection = self.connect()
        self.api.delete(f"connections/{self.only_connection()}")
        self.assert_closed(connection, "Closed via management plugin")
        user, bystander = self.add_user(), self.channel()
        connections = [self.connect(user), self.connect(user)]
        path = f"connections/username/{user}"
        settled(lambda: self.assertEqual(len(self.api.get(path)), 2))
        self.assert_status(self.api.send("DELETE", path, x_reason="moving"), 204)
        for connection in connections:
            self.assert_closed(connection, "moving")
        self.fill(bystander, "q", 1)

    def test_authentication_attempts(self) -> None:
        def failures() -> int:
            attempts = self.api.get(f"auth/attempts/{self.node_name()}")
            return sum(a["auth_attempts_failed"] for a in attempts if a["protocol"] == "http")

        before = failures()
        reply = self.http("guest", "wrong").send("GET", "whoami")
        self.assertEqual((reply.status, reply.json["error"]), (401, "not_authorized"))
        self.assertEqual(failures(), before + 1)
        self.assertIn("Basic", self.http(None).send("GET", "whoami").headers["www-authenticate"])

    def test_cluster_name(self) -> None:
        self.cleanups.callback(self.api.put, "cluster-name", self.api.get("cluster-name"))
        self.api.put("cluster-name", {"name": "warren"})
        self.assertEqual(self.api.get("overview")["cluster_name"], "warren")
        self.assertEqual(self.connect()._impl.server_properties["cluster_name"], "warren")

    def test_reference_page(self) -> None:
        page = self.http(None).send("GET", "index.html")
        self.assertEqual((page.status, page.headers.get_content_type()), (200, "text/html"))
        for path in self.api.get("openapi.json")["paths"] if LEVERET else ["/api/overview"]:
            self.assertIn(path, page.text)
