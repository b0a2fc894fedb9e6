"""Statuses of changes, bad requests, and the options of lists."""

from support import EVERYTHING, LEVERET, MESSAGE, PEEK, Case, differs, leveret_only, pick, settled

POLICY = {"pattern": "^none$", "definition": {"max-length": 1}}
TOPIC = {"exchange": "amq.topic", "write": "a", "read": "b"}
FORM = "application/x-www-form-urlencoded"
NOT_FOUND = {"error": "Object Not Found", "reason": "Not Found"}
# RabbitMQ answers these with 500, or accepts them.
ONLY_LEVERET_REFUSES = differs(rabbitmq=None, leveret=400)

# Path, what is sent, what is read back.
RESOURCES = [
    ("vhosts/{v}-2", {"description": "d", "tags": "a,b"}, {"description": "d", "tags": ["a", "b"]}),
    ("users/{v}", {"password": "p", "tags": "management, x"}, {"tags": ["management", "x"]}),
    ("users/{v}", {"password_hash": "", "tags": ["a"]}, {"password_hash": "", "tags": ["a"]}),
    ("permissions/%2F/{user}", EVERYTHING, EVERYTHING),
    ("queues/{v}/new", {}, {"durable": False, "auto_delete": False, "exclusive": False}),
    ("queues/{v}/new", {"durable": "true", "auto_delete": True}, {"durable": True}),
    ("exchanges/{v}/new", {}, {"type": "direct", "durable": False, "internal": False}),
    ("exchanges/{v}/new", {"type": "topic", "internal": True}, {"type": "topic", "internal": True}),
    ("policies/{v}/p", POLICY, POLICY | {"priority": 0, "apply-to": "all"}),
    ("operator-policies/{v}/p", POLICY | {"apply-to": "queues"}, POLICY | {"apply-to": "queues"}),
    ("parameters/vhost-limits/{v}/limits", {"value": {"max-queues": 9}}, {"name": "limits"}),
    ("global-parameters/{v}", {"value": {"a": [1]}}, {"value": {"a": [1]}}),
]

# Method, path, body, status, part of the reason.
BAD = [
    ("PUT", "queues/{v}/q", {"durable": False}, 400, "inequivalent arg 'durable'"),
    ("PUT", "queues/{v}/n", b"{", 400, "not_json"),
    ("PUT", "queues/{v}/n", {"durable": "maybe"}, 400, ""),
    ("PUT", "queues/{v}/amq.n", {}, 401, ""),
    ("PUT", "queues/missing/n", {}, 404, "vhost_not_found"),
    ("PUT", "exchanges/missing/n", {}, 404, "vhost_not_found"),
    ("PUT", "exchanges/{v}/x", {"type": "topic"}, 400, "inequivalent arg 'type'"),
    ("PUT", "exchanges/{v}/n", {"type": "odd"}, 400, "exchange type 'odd'"),
    ("DELETE", "exchanges/{v}/amq.direct", None, 401, ""),
    ("DELETE", "exchanges/{v}/x?if-unused=true", None, 400, "in use"),
    ("DELETE", "queues/{v}/q?if-empty=true", None, 400, "not empty"),
    ("DELETE", "queues/{v}/q?if-empty=True", None, ONLY_LEVERET_REFUSES, "not empty"),
    ("DELETE", "queues/{v}/missing/contents", None, 404, ""),
    ("POST", "queues/{v}/missing/get", PEEK, 404, ""),
    ("POST", "queues/{v}/q/get", {"count": 1}, 400, "ackmode"),
    ("POST", "queues/{v}/q/get", PEEK | {"encoding": "odd"}, 400, "encoding"),
    ("POST", "queues/{v}/q/get", PEEK | {"ackmode": "odd"}, ONLY_LEVERET_REFUSES, "odd"),
    ("POST", "queues/{v}/q/actions", {"action": "sync"}, differs(rabbitmq=400, leveret=404), ""),
    ("POST", "exchanges/{v}/missing/publish", MESSAGE, 404, ""),
    ("POST", "exchanges/{v}/x/publish", {"routing_key": "k"}, 400, "payload"),
    ("POST", "exchanges/{v}/x/publish", MESSAGE | {"payload_encoding": "odd"}, 400, "odd"),
    ("POST", "exchanges/{v}/x/publish", MESSAGE | {"properties": {"user_id": "b"}}, 400, "user_id"),
    ("POST", "bindings/{v}/e/missing/q/q", {}, 404, "no exchange 'missing'"),
    ("POST", "bindings/{v}/e/x/q/missing", {}, 404, "no queue 'missing'"),
    ("POST", "bindings/{v}/e/amq.default/q/q", {}, 401, ""),
    ("DELETE", "bindings/{v}/e/x/q/q/other", None, 404, ""),
    ("PUT", "users/{v}", {"password": "p"}, 400, "tags_not_present"),
    ("PUT", "users/{v}", {"password": "p", "password_hash": "", "tags": ""}, 400, "both_password"),
    ("PUT", "users/{v}", {"password_hash": "!", "tags": ""}, 400, "base64"),
    (
        "PUT",
        "users/{v}",
        {"password_hash": "", "hashing_algorithm": "odd", "tags": ""},
        ONLY_LEVERET_REFUSES,
        "odd",
    ),
    ("PUT", "permissions/{v}/missing", EVERYTHING, 400, "vhost_or_user_not_found"),
    ("PUT", "permissions/missing/guest", EVERYTHING, 400, "vhost_or_user_not_found"),
    ("PUT", "permissions/{v}/guest", {"configure": "", "read": ""}, 400, "write"),
    ("PUT", "permissions/{v}/guest", EVERYTHING | {"read": "("}, 400, "reg"),
    ("PUT", "topic-permissions/{v}/guest", TOPIC | {"read": "("}, 400, "reg"),
    ("PUT", "vhosts/{v}-2", {"default_queue_type": "odd"}, ONLY_LEVERET_REFUSES, "odd"),
    ("PUT", "vhost-limits/{v}/odd", {"value": 1}, 400, "odd"),
    ("PUT", "vhost-limits/{v}/max-queues", {"value": "many"}, 400, ""),
    ("PUT", "user-limits/guest/odd", {"value": 1}, 400, "odd"),
    ("PUT", "user-limits/missing/max-channels", {"value": 1}, 400, "missing"),
    ("PUT", "parameters/odd/{v}/p", {"value": {}}, 400, "odd"),
    ("PUT", "global-parameters/{v}", {}, 400, "value"),
    ("PUT", "policies/{v}/p", {"pattern": "p"}, 400, "definition"),
    ("PUT", "policies/{v}/p", POLICY | {"pattern": "("}, 400, "regular expression"),
    ("PUT", "policies/{v}/p", POLICY | {"apply-to": "odd"}, 400, "odd"),
    ("PUT", "policies/{v}/p", POLICY | {"priority": "high"}, 400, "priority"),
    *(
        ("PUT", f"{kind}/{{v}}/p", POLICY | {"definition": definition}, 400, reason)
        for kind, definition, reason in [
            ("policies", {}, "no policy provided"),
            ("policies", {"ha-mode": "all"}, "ha-mode"),
            ("policies", {"max-priority": 3}, "max-priority"),
            ("policies", {"max-length": -1}, "Validation failed"),
            ("policies", {"message-ttl": "soon"}, "Validation failed"),
            ("policies", {"expires": 0}, "Validation failed"),
            ("policies", {"overflow": "odd"}, "Validation failed"),
            ("operator-policies", {"dead-letter-exchange": "x"}, "dead-letter-exchange"),
        ]
    ),
    ("GET", "queues/{v}?page=2", None, 400, ""),
    ("GET", "queues/{v}?page=0", None, 400, ""),
    ("GET", "queues/{v}?page=x", None, 400, ""),
    ("GET", "queues/{v}?page=1&page_size=501", None, 400, ""),
    ("GET", "queues/{v}?page=1&name=(&use_regex=true", None, ONLY_LEVERET_REFUSES, ""),
    ("GET", "queues/{v}/q?lengths_age=1000000&lengths_incr=1", None, 400, ""),
    ("GET", "queues/{v}/q?lengths_age=60&lengths_incr=0", None, ONLY_LEVERET_REFUSES, ""),
    ("GET", "health/checks/certificate-expiration/1/ages", None, 400, "unit"),
    ("GET", "health/checks/port-listener/x", None, 400, ""),
    ("POST", "overview", {}, 405, ""),
    ("DELETE", "queues", None, 405, ""),
]
MISSING = """queues/{v}/m queues/m queues/m/q exchanges/{v}/m exchanges/m bindings/m vhosts/m
    users/m/permissions vhosts/m/permissions permissions/{v}/m topic-permissions/{v}/guest nodes/m
    policies/{v}/m policies/m operator-policies/{v}/m parameters/vhost-limits/{v}/m connections/m
    users/m global-parameters/m channels/m consumers/m aliveness-test/m no-such-route"""


class Requests(Case):
    def setUp(self) -> None:
        super().setUp()
        channel = self.channel()
        self.fill(channel, "q", 1)
        channel.exchange_declare("x")
        channel.queue_bind("q", "x", "k")

    def test_life_of_each_resource(self) -> None:
        """With JSON labelled as `curl -d` does."""
        user = self.add_user()
        for template, body, expected in RESOURCES:
            path = template.format(v=self.vhost, user=user)
            with self.subTest(template):
                self.remove_later(path)
                label = FORM
                if path.startswith("operator-policies"):
                    label = differs(rabbitmq="application/json", leveret=FORM)
                for status in 201, 204:
                    self.assert_status(self.api.send("PUT", path, body, content_type=label), status)
                self.assert_has(self.api.get(path), expected)
                self.assert_status(self.api.send("DELETE", path), 204)
                for method in "GET", "DELETE":
                    reply = self.api.send(method, path)
                    self.assertEqual((reply.status, reply.json), (404, NOT_FOUND))

    def test_other_changes(self) -> None:
        v, user, other = self.vhost, self.add_user(), self.add_user()
        for method, path, body, status in [
            ("PUT", f"topic-permissions/{v}/{user}", TOPIC, 201),
            ("PUT", f"topic-permissions/{v}/{user}", TOPIC, 204),
            ("DELETE", f"topic-permissions/{v}/{user}/amq.topic", None, 204),
            ("GET", f"topic-permissions/{v}/{user}", None, 404),
            ("POST", f"vhosts/{v}/deletion/protection", None, 204),
            ("DELETE", f"vhosts/{v}", None, 412),
            ("DELETE", f"vhosts/{v}/deletion/protection", None, 204),
            ("POST", "users/bulk-delete", {"users": [user, other]}, 204),
            ("GET", f"users/{other}", None, 404),
            ("GET", f"permissions/{v}/{user}", None, 404),
            ("PUT", f"queues/{v}/no-body", None, 201),
            ("HEAD", f"queues/{v}/no-body", None, 200),
            ("GET", "overview/", None, 200),
            ("POST", f"queues/{v}/q/get", PEEK, 200),
            ("POST", f"exchanges/{v}/x/publish", MESSAGE, 200),
        ]:
            with self.subTest(f"{method} {path}"):
                self.assert_status(self.api.send(method, path, body, content_type=FORM), status)

    def test_bindings(self) -> None:
        for kind, destination in ("q", "q"), ("e", "amq.topic"):
            path = f"bindings/{self.vhost}/e/amq.headers/{kind}/{destination}"
            for body, key, location in [
                ({}, "", "~"),
                ({"routing_key": "a.# b/~"}, "a.# b/~", "a.%2523%2Bb%252F%257E"),
                ({"routing_key": "k", "arguments": {"a": 1}}, "k", "k~"),
                ({"routing-key": "k"}, *differs(rabbitmq=("", "~"), leveret=("k", "k"))),
            ]:
                with self.subTest(kind=kind, body=body):
                    reply = self.api.send("POST", path, body, content_type=FORM)
                    self.assert_status(reply, 201)
                    self.assertIn(f"{destination}/{location}", reply.headers["location"])
                    one = f"{path}/{reply.headers['location'].rpartition('/')[2]}"
                    expected = {"routing_key": key, "arguments": body.get("arguments", {})}
                    self.assert_has(self.api.get(one), expected)
                    self.api.delete(one)
                    self.assertEqual(self.api.get(path), [])
        bindings = self.api.get(f"queues/{self.vhost}/q/bindings")
        self.assertEqual(
            [(b["source"], b["routing_key"]) for b in bindings], [("", "q"), ("x", "k")]
        )

    def test_bad_requests(self) -> None:
        for method, path, body, status, reason in BAD:
            if status:
                with self.subTest(f"{method} {path} {body}"):
                    reply = self.api.send(method, path.format(v=self.vhost), body)
                    self.assert_status(reply, status, reason)
                    if status == 400:
                        self.assertLessEqual({"error", "reason"}, set(reply.json))
        self.assertEqual(self.payloads("q"), "0")

    def test_missing_things(self) -> None:
        for path in MISSING.format(v=self.vhost).split():
            with self.subTest(path):
                reply = self.api.send("GET", path)
                self.assertEqual((reply.status, reply.json["error"]), (404, NOT_FOUND["error"]))

    @leveret_only
    def test_no_body_gives_500(self) -> None:
        """Each field of each good request in turn holds each kind of wrong value."""
        self.use_own_node()
        v, user = self.vhost, self.add_user()
        self.fill(self.channel(), "q", 1)
        odd = [None, True, -1, 2**64, 1e300, "", "\0" * 300, [], [[None]], {"x" * 300: {"": None}}]
        properties = ["headers", "priority", "delivery_mode", "expiration", "timestamp", "type"]
        requests = [("PUT", path.format(v=v, user=user), body) for path, body, _ in RESOURCES] + [
            ("PUT", f"queues/{v}/a", {"arguments": {}, "node": ""}),
            ("PUT", f"topic-permissions/{v}/{user}", TOPIC),
            ("PUT", f"user-limits/{user}/max-channels", {"value": 1}),
            ("PUT", "cluster-name", {"name": "n"}),
            ("POST", "users/bulk-delete", {"users": []}),
            ("POST", f"bindings/{v}/e/amq.headers/q/q", {"routing_key": "", "arguments": {}}),
            ("POST", f"queues/{v}/q/get", PEEK | {"truncate": 1}),
            ("POST", f"queues/{v}/q/messages/move", {"ids": [], "exchange": "", "routing_key": ""}),
            ("POST", f"exchanges/{v}/amq.headers/explain", {"routing_key": "", "headers": {}}),
            ("POST", f"exchanges/{v}/amq.direct/publish", MESSAGE),
            *(
                ("POST", f"exchanges/{v}/amq.direct/publish", MESSAGE | {"properties": {name: bad}})
                for name in properties
                for bad in odd
            ),
            ("POST", "definitions", dict.fromkeys(["users", "vhosts", "queues", "policies"], ())),
        ]
        for method, path, good in requests:
            bodies = [good]
            if not good.get("properties"):
                bodies += [b"\xff", *odd, *(good | {key: bad} for key in good for bad in odd)]
            for body in bodies:
                reply = self.api.send(method, path, body)
                if reply.status >= 400:
                    with self.subTest(f"{method} {path} {body!r:.200}"):
                        self.assertLess(reply.status, 500, reply.text)
                        self.assertTrue(reply.json["reason"])
        self.assertIn("guest", pick(self.api.get("definitions")["users"]))

    def test_lists(self) -> None:
        v, channel = self.vhost, self.channel()
        for name in "b-2", "a-1", "c-10":
            self.fill(channel, name, 0, max_length=int(name[2:]))
        for query, expected in {
            "": "a-1 b-2 c-10 q",
            "sort=name&sort_reverse=true": "q c-10 b-2 a-1",
            "page=1&page_size=3": "a-1 b-2 c-10",
            "page=2&page_size=3": "q",
            "page=1&name=B-": "b-2",
            "page=1&name=%5E%5Bac%5D": "",
            "page=1&name=%5E%5Bac%5D&use_regex=true": "a-1 c-10",
            "page=1&name=&use_regex=false&pagination=true": "a-1 b-2 c-10 q",
            "page=1&name=-&sort=arguments.x-max-length&sort_reverse=true": "c-10 b-2 a-1",
        }.items():
            with self.subTest(query):
                reply = self.api.get(f"queues/{v}?{query}")
                self.assertEqual(
                    pick(reply["items"] if "page" in query else reply), expected.split()
                )
        page = self.api.get(f"queues/{v}?page=2&page_size=2&name=-&columns=name")
        counts = {"total_count": 4, "filtered_count": 3, "item_count": 1, "page_count": 2}
        self.assertEqual(page, counts | {"page": 2, "page_size": 2, "items": [{"name": "c-10"}]})
        narrow = f"queues/{v}/a-1?columns=name,messages_details.rate,odd"
        expected = {"name": "a-1", "messages_details": {"rate": 0}}
        settled(lambda: self.assertEqual(self.api.get(narrow), expected))
        for path in "exchanges", "connections", "channels", "users", *["vhosts"] * LEVERET:
            with self.subTest(path):
                page = self.api.get(f"{path}?page=1&page_size=1&columns=name")
                self.assertLessEqual(set(counts), set(page))
                if LEVERET or page["items"]:
                    self.assertEqual([list(item) for item in page["items"]], [["name"]])
