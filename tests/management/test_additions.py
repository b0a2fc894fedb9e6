"""What Leveret's API has beyond RabbitMQ's."""

import socket
import stat
import time
from http.client import HTTPConnection

import pika

from support import Case, Http, Json, eventually, host_and_port, leveret_only, pick

DELAYED = {"type": "x-delayed-message", "arguments": {"x-delayed-type": "fanout"}, "durable": True}


class ControlSocket(Http):
    def connection(self) -> HTTPConnection:
        connection = HTTPConnection("localhost")
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.connect(self.address)
        return connection


@leveret_only
class Messages(Case):
    def setUp(self) -> None:
        super().setUp()
        self.amqp, self.queue = self.channel(), f"queues/{self.vhost}/q"

    def browse(self, query: str = "") -> list[Json]:
        return self.api.get(f"{self.queue}/messages?{query}")["items"]

    def act(self, action: str, **body: Json) -> Json:
        return self.api.post(f"{self.queue}/messages/{action}", body)

    def test_browsing_page_by_page_disturbs_nothing(self) -> None:
        self.fill(self.amqp, "q", 25)
        self.assertEqual(len(self.browse()), 20)
        page = self.api.get(f"{self.queue}/messages?limit=10")
        items = page["items"]
        while page["next"]:
            page = self.api.get(f"{self.queue}/messages?limit=10&after={page['next']}")
            items += page["items"]
        self.assertEqual(pick(items, "payload"), [str(number) for number in range(25)])
        self.assertTrue(all(text.isdigit() for text in pick(items, "id")))
        self.assert_has(items[0], {"exchange": "", "routing_key": "q", "redelivered": False})
        self.assertEqual(items[0]["properties"], {"delivery_mode": 2})
        got = [self.amqp.basic_get("q", auto_ack=True) for _ in items]
        self.assertEqual([(m.redelivered, int(b)) for m, _, b in got], [(0, n) for n in range(25)])

    def test_encodings_and_bad_requests(self) -> None:
        self.fill(self.amqp, "q", 0)
        for body in b"text", b"\xff\0":
            self.amqp.basic_publish("", "q", body)
        for query, expected in {
            "": [("text", "string", 4), ("/wA=", "base64", 2)],
            "truncate=1": [("t", "string", 4), ("/w==", "base64", 2)],
            "encoding=base64&limit=1": [("dGV4dA==", "base64", 4)],
        }.items():
            got = [
                (m["payload"], m["payload_encoding"], m["payload_bytes"])
                for m in self.browse(query)
            ]
            self.assertEqual(got, expected)
        for query in "limit=501", "limit=x", "after=x", "state=odd", "encoding=odd", "truncate=-1":
            self.assert_status(self.api.send("GET", f"{self.queue}/messages?{query}"), 400)
        for action, body, status in [
            ("delete", {}, 400),
            ("delete", {"ids": ["x"]}, 400),
            ("move", {"all": True}, 400),
            ("move", {"all": False, "exchange": ""}, 400),
            ("move", {"all": True, "exchange": "missing"}, 404),
            ("replay", {}, 400),
        ]:
            self.assert_status(
                self.api.send("POST", f"{self.queue}/messages/{action}", body), status
            )
        self.assert_status(self.api.send("GET", f"queues/{self.vhost}/missing/messages"), 404)
        self.assertEqual(len(self.browse()), 2)

    def test_states(self) -> None:
        retry = {"delayed_retry_type": "all", "delayed_retry_min": 3_600_000}
        self.fill(self.amqp, "q", 3, message_ttl=7_200_000, **retry)
        self.amqp.basic_reject(self.amqp.basic_get("q")[0].delivery_tag)
        self.amqp.basic_get("q")
        for number, state in enumerate(["waiting", "unacknowledged", "ready"]):
            self.assertEqual(pick(self.browse(f"state={state}"), "payload"), [str(number)], state)
        self.assertAlmostEqual(self.browse()[0]["due"] / 1000 - 7200, time.time(), -2)
        [waiting] = self.browse("state=waiting")
        self.assertAlmostEqual(waiting["due"] / 1000 - 3600, time.time(), -2)

    def test_deleting_and_moving(self) -> None:
        self.fill(self.amqp, "q", 6)
        self.fill(self.amqp, "small", 0, max_length=2, overflow="reject-publish")
        self.fill(self.amqp, "bound", 0)
        ids = pick(self.browse(), "id")
        self.assertEqual(self.act("delete", ids=[ids[1], ids[1]]), {"count": 1})
        self.assertEqual(self.act("delete", ids=[ids[1]]), {"count": 0})
        moved = self.act("move", ids=ids[2:5], exchange="", routing_key="small")
        self.assertEqual(moved, {"count": 2, "kept": 1})
        self.assertEqual(self.act("move", all=True, exchange="amq.direct"), {"count": 0, "kept": 3})
        self.assertEqual(pick(self.browse(), "payload"), ["0", "4", "5"])
        self.amqp.queue_bind("bound", "amq.direct", "q")
        self.assertEqual(self.act("move", all=True, exchange="amq.direct"), {"count": 3, "kept": 0})
        self.assertEqual([self.payloads(q) for q in ("q", "small", "bound")], ["", "23", "045"])

    def test_a_full_queue_takes_what_fits_and_loses_nothing(self) -> None:
        self.fill(self.amqp, "q", 7)
        back = {"dead_letter_exchange": "", "dead_letter_routing_key": "q"}
        for overflow, left in ("drop-head", "23456"), ("reject-publish-dlx", "456"):
            self.fill(self.amqp, overflow, 0, max_length=2, overflow=overflow, **back)
            moved = self.act("move", all=True, routing_key=overflow)
            self.assertEqual((moved, self.payloads("q")), ({"count": 2, "kept": len(left)}, left))

    def test_a_moved_dead_letter_may_go_the_same_way_again(self) -> None:
        self.fill(self.amqp, "q", 0)
        for name, following, count in ("b", "q", 0), ("a", "b", 1):
            onwards = {"dead_letter_exchange": "", "dead_letter_routing_key": following}
            self.fill(self.amqp, name, count, message_ttl=0, **onwards)
        for _ in range(2):
            eventually(lambda: self.assertEqual(len(self.browse()), 1))
            self.assertEqual(self.act("move", all=True, routing_key="a")["count"], 1)

    def test_moving_a_queue_into_itself_ends(self) -> None:
        self.fill(self.amqp, "q", 3)
        self.assertEqual(self.act("move", all=True, exchange=""), {"count": 3, "kept": 0})
        self.assertEqual(self.payloads("q"), "012")

    def test_moving_obeys_topic_permissions(self) -> None:
        v, user = self.vhost, self.add_user("management")
        self.api.put(
            f"topic-permissions/{v}/{user}", {"exchange": "amq.topic", "write": "^a$", "read": ""}
        )
        self.fill(self.amqp, "q", 1)
        self.fill(self.amqp, "all", 0)
        self.amqp.queue_bind("all", "amq.topic", "#")
        for key in {}, {"routing_key": "b"}:
            body = {"all": True, "exchange": "amq.topic"} | key
            self.http(user).send("POST", f"{self.queue}/messages/move", body)
        self.assertEqual([self.payloads("q"), self.payloads("all")], ["0", ""])

    def test_replayed_dead_letters_survive_a_crash(self) -> None:
        node = self.use_own_node()
        channel = self.channel()
        self.fill(channel, "q", 1)
        for source in "a", "b":
            self.fill(channel, source, 2, dead_letter_exchange="", dead_letter_routing_key="q")
            channel.basic_get(source)
            channel.basic_nack(channel.basic_get(source)[0].delivery_tag, True, requeue=False)
        eventually(lambda: self.assertEqual(len(self.browse()), 5))
        self.assertEqual(self.act("replay", ids=[self.browse()[1]["id"]]), {"count": 1, "kept": 0})
        self.assertEqual(self.act("replay", all=True), {"count": 3, "kept": 1})
        self.crash(node)
        self.assertEqual([self.payloads(queue) for queue in "qab"], ["0", "01", "01"])

    def test_pausing(self) -> None:
        self.fill(self.amqp, "q", 0)
        deliveries = self.amqp.consume("q", auto_ack=True, inactivity_timeout=0.05)
        next(deliveries)
        self.assert_status(self.api.send("PUT", f"{self.queue}/pause"), 204)
        self.fill(self.amqp, "q", 1)
        self.assertIsNone(self.channel().basic_get("q")[0])
        self.assert_has(self.api.get(self.queue), {"state": "paused", "messages_ready": 1})
        self.assert_status(self.api.send("PUT", f"{self.queue}/resume"), 204)
        eventually(lambda: self.assertEqual(next(deliveries)[2], b"0"))
        self.assertEqual(self.api.get(self.queue)["state"], "running")

    def test_delayed_messages(self) -> None:
        exchange = f"exchanges/{self.vhost}/later"
        self.api.put(exchange, DELAYED)
        self.fill(self.amqp, "q", 0)
        self.amqp.queue_bind("q", "later")
        for body in "abc":
            properties = pika.BasicProperties(headers={"x-delay": 3_600_000})
            self.amqp.basic_publish("later", "k", body, properties)
        page = self.api.get(f"{exchange}/delayed?limit=2")
        self.assertEqual(pick(page["items"], "payload"), ["a", "b"])
        self.assertAlmostEqual(page["items"][0]["due"] / 1000 - 3600, time.time(), -2)
        for body, count, left in (
            ({"ids": [page["items"][1]["id"]]}, 1, "ac"),
            ({"all": True}, 2, ""),
        ):
            self.assertEqual(self.api.post(f"{exchange}/delayed/cancel", body), {"count": count})
            self.assertEqual(
                pick(self.api.get(f"{exchange}/delayed")["items"], "payload"), list(left)
            )
        self.assertEqual(self.payloads("q"), "")

    def test_explaining(self) -> None:
        v = self.vhost
        self.api.put(f"exchanges/{v}/later", DELAYED)
        self.amqp.exchange_declare("x", "topic", arguments={"alternate-exchange": "amq.fanout"})
        for queue, *binding in [
            ("q", "x", "a.*"),
            ("red", "amq.match", "", {"colour": "red"}),
            ("rest", "amq.fanout", ""),
        ]:
            self.fill(self.amqp, queue, 0)
            self.amqp.queue_bind(queue, *binding)
        self.amqp.exchange_bind("amq.match", "x", "a.#")
        self.amqp.exchange_bind("later", "x", "slow")
        fallback = [{"source": "x", "destination": "amq.fanout"}]
        for key, headers, queues, destinations, more in [
            ("a.b", {}, ["q"], ["amq.match", "q"], {}),
            ("a.b", {"colour": "red"}, ["q", "red"], ["amq.match", "q", "red"], {}),
            ("b", {}, ["rest"], ["rest"], {"alternates": fallback}),
            ("slow", {"x-delay": 5}, [], ["later"], {"delayed_by": ["later"]}),
        ]:
            with self.subTest(key=key, headers=headers):
                got = self.api.post(
                    f"exchanges/{v}/x/explain", {"routing_key": key, "headers": headers}
                )
                self.assertEqual(sorted(got["queues"]), queues)
                self.assertEqual(sorted(pick(got["bindings"], "destination")), destinations)
                self.assert_has(got, {"alternates": [], "delayed_by": []} | more)
        self.assertEqual(pick(self.api.get(f"queues/{v}"), "messages"), [0, 0, 0])


@leveret_only
class Operation(Case):
    def test_checking_a_password(self) -> None:
        for password, valid in ("guest", True), ("wrong", False), ("", False):
            reply = self.api.post("users/guest/authenticate", {"password": password})
            self.assertEqual(reply, {"valid": valid})

    def test_settings_last_until_a_restart(self) -> None:
        node, path = self.use_own_node(), f"nodes/{self.node_name()}"
        before = self.api.get(path)

        def alarms(status: int) -> None:
            check = "health/checks/alarms"
            eventually(lambda: self.assert_status(self.api.send("GET", check), status))

        for limit, value, alarm, relief in [
            ("mem_limit", 1, "mem_alarm", {"mem_relative": 0.9}),
            ("disk_free_limit", 1 << 60, "disk_free_alarm", {"disk_free_limit": 1}),
        ]:
            self.assert_status(self.api.send("PUT", f"{path}/settings", {limit: value}), 204)
            alarms(503)
            self.assert_has(self.api.get(path), {limit: value, alarm: True})
            self.api.put(f"{path}/settings", relief)
            alarms(200)
        for body in {"log_level": "odd"}, {"mem_relative": -1}, {"mem_limit": "x"}, {"odd": 1}:
            self.assert_status(self.api.send("PUT", f"{path}/settings", body), 400)
        self.api.put(f"{path}/settings", {"log_level": "none"})
        log = node.log.read_text()
        with self.refused(403, "Login was refused"):
            self.connect("intruder")
        self.assertEqual(node.log.read_text(), log)
        self.crash(node)
        self.assert_has(
            self.api.get(path), {k: before[k] for k in ("mem_limit", "disk_free_limit")}
        )

    def test_control_socket(self) -> None:
        node = self.use_own_node()
        file = node.data / "control.sock"
        self.assertEqual(stat.S_IMODE(file.stat().st_mode) & 0o077, 0)
        control, plugin = ControlSocket(str(file), None), "rabbitmq_prometheus"
        control.put(f"queues/{self.vhost}/q")
        self.assert_status(control.send("PUT", "plugins/odd"), 404)
        self.assert_status(control.send("DELETE", f"plugins/{plugin}"), 204)
        self.assertIn({"name": plugin, "enabled": False}, self.api.get("plugins"))

        def listening() -> bool:
            with socket.socket() as probe:
                return probe.connect_ex(host_and_port(self.addresses.prometheus)) == 0

        eventually(lambda: self.assertFalse(listening()))
        self.assert_status(control.send("PUT", f"plugins/{plugin}"), 204)
        self.assertIn("http/prometheus", pick(self.api.get("overview")["listeners"], "protocol"))
        self.assert_status(control.send("POST", f"nodes/{self.node_name()}/stop"), 204)
        self.assertEqual(node.process.wait(10), 0)

    def test_administration_survives_a_crash(self) -> None:
        node, v = self.use_own_node(), self.vhost
        user, gone = self.add_user("monitoring", read="^q$"), self.add_user()
        self.fill(self.channel(), "q", 1)
        self.add_policy("q", {"max-length": 2})
        self.add_policy("q", {"max-length-bytes": 9}, "operator-policies")
        for path, body in {
            f"topic-permissions/{v}/{user}": {"exchange": "x", "write": "a", "read": "b"},
            f"vhost-limits/{v}/max-queues": {"value": 9},
            f"user-limits/{user}/max-channels": {"value": 9},
            "global-parameters/g": {"value": [1]},
            "cluster-name": {"name": "warren"},
            f"queues/{v}/q/pause": None,
        }.items():
            self.api.put(path, body)
        for path in f"users/{gone}", "vhosts/%2F":
            self.api.delete(path)
        before = self.api.get("definitions")
        self.crash(node)
        self.assertEqual(self.api.get("definitions"), before)
        self.assert_has(self.api.get(f"queues/{v}/q"), {"state": "paused", "policy": "q"})
        self.fill(self.channel(user), "q", 2)
        self.api.put(f"queues/{v}/q/resume")
        self.assertEqual(self.payloads("q"), "01")
        with self.refused(403, "read access to exchange"):
            self.channel(user).queue_bind("q", "amq.direct")
        self.api.put("users/root", {"password": "guest", "tags": "administrator"})
        self.api.delete("users/guest")
        self.crash(node)
        self.assertNotIn("guest", pick(self.http("root").get("users")))
