"""Hostile input to the HTTP listeners, and secrets."""

import base64
import socket
import time
from contextlib import suppress
from pathlib import Path

from support import (
    EVERYTHING,
    MESSAGE,
    Case,
    Http,
    basic,
    escape,
    host_and_port,
    leveret_only,
    pick,
)

MEBIBYTE = 1 << 20
FOREIGN, FRIEND = "https://foreign.example", "https://friend.example"


@leveret_only
class Security(Case):
    def begin(self, address: str, head: str) -> socket.socket:
        connection = socket.create_connection(host_and_port(address), timeout=20)
        self.cleanups.enter_context(connection).sendall(head.encode())
        return connection

    def flood(self, connection: socket.socket, piece: bytes) -> None:
        """The broker must hang up long before a gibibyte has been sent."""
        with self.assertRaises(ConnectionError):
            for _ in range(1024 * MEBIBYTE // len(piece)):
                connection.sendall(piece)

    def test_oversized_and_endless_input(self) -> None:
        node = self.use_own_node(f"management.http.max_body_size = {MEBIBYTE}\n")
        status = Path(f"/proc/{node.process.pid}/status")

        def peak_memory() -> int:
            return int(status.read_text().split("VmHWM:")[1].split()[0]) * 1024

        before, http = peak_memory(), self.addresses.http
        chunk = b"10000\r\n" + b" " * 0x10000 + b"\r\n"
        for target in "POST /api/definitions", f"PUT /api/queues/{self.vhost}/q":
            for login, code in (f"authorization: {basic('guest')}\r\n", b" 413 "), ("", b" 401 "):
                head = f"{target} HTTP/1.1\r\nhost: localhost\r\n{login}"
                announced = self.begin(http, f"{head}content-length: {1 << 40}\r\n\r\n")
                self.assertIn(code, announced.recv(100))
                self.flood(self.begin(http, f"{head}transfer-encoding: chunked\r\n\r\n"), chunk)
        for address in http, self.addresses.prometheus:
            self.flood(self.begin(address, "GET /"), b"a" * 0x10000)
            self.flood(self.begin(address, "GET / HTTP/1.1\r\n"), b"a: b\r\n" * 10_000)
        self.assertLess(peak_memory() - before, 32 * MEBIBYTE)
        self.assertEqual(self.api.get(f"queues/{self.vhost}"), [])

    def test_a_request_does_not_outlive_its_user(self) -> None:
        user, body = self.add_user("administrator"), b'{"password":"p","tags":""}'
        head = f"PUT /api/users/late HTTP/1.1\r\nauthorization: {basic(user)}\r\n"
        head += f"expect: 100-continue\r\ncontent-length: {len(body)}\r\n\r\n"
        connection = self.begin(self.addresses.http, head)
        self.assertIn(b" 100 ", connection.recv(100))
        self.api.delete(f"users/{user}")
        connection.sendall(body)
        self.assertIn(b" 401 ", connection.recv(100))

    def test_deep_nesting(self) -> None:
        v = self.vhost
        self.remove_later(f"global-parameters/{v}")
        for method, path, template in [
            ("PUT", f"queues/{v}/q", b'{"arguments":{"a":%b}}'),
            ("PUT", f"global-parameters/{v}", b'{"value":%b}'),
            ("POST", "definitions", b'{"global_parameters":[{"name":"n","value":%b}]}'),
        ]:
            for opening, closing in (b"[", b"]"), (b'{"a":', b"}"):
                body = template % (opening * 100_000 + b"1" + closing * 100_000)
                self.assert_status(self.api.send(method, path, body), 400)
        path = f"queues/{v}/q?columns={'a.' * 10_000}a&sort={'a.' * 10_000}a"
        self.assertLess(self.api.send("GET", path).status, 500)

    def test_slow_requests_are_dropped(self) -> None:
        self.use_own_node("handshake_timeout = 300\n")
        addresses = self.addresses.http, self.addresses.prometheus
        waiting = [self.begin(address, head) for address in addresses for head in ("", "GET /")]
        dripping = self.begin(self.addresses.http, "GET /api/overview HTTP/1.1\r\n")
        self.api.get("overview")
        with self.assertRaises(ConnectionError):
            for _ in range(400):
                dripping.sendall(b"a")
                time.sleep(0.05)
        for connection in waiting:
            with suppress(ConnectionError):
                while connection.recv(1000):
                    pass

    def test_costly_regular_expressions(self) -> None:
        v, name, user = self.vhost, "a" * 200 + "!", self.add_user("management")
        self.api.put(f"queues/{v}/{name}")
        started = time.monotonic()
        for pattern in "^(a+)+$", r"^(a*)*\1$", "^((?=a)a|a)+$", "((a{999}){999}){999}", "(" * 9999:
            replies = [
                self.api.send("GET", f"queues?page=1&use_regex=true&name={escape(pattern)}"),
                self.api.send(
                    "PUT", f"policies/{v}/p", {"pattern": pattern, "definition": {"expires": 1}}
                ),
            ]
            self.assertLessEqual({reply.status for reply in replies}, {200, 201, 204, 400})
            self.assertNotIn(name, replies[0].text)
            self.permit(user, configure="")
            self.api.send("PUT", f"permissions/{v}/{user}", EVERYTHING | {"configure": pattern})
            self.assert_status(self.http(user).send("DELETE", f"queues/{v}/{name}"), 401)
        self.assertEqual(pick(self.api.get(f"queues/{v}")), [name])
        self.assertLess(time.monotonic() - started, 10)

    def test_other_sites_gain_nothing(self) -> None:
        """A browser adds cached credentials to what a foreign page sends."""
        self.api.put(f"queues/{self.vhost}/q")
        publish = f"exchanges/{self.vhost}/amq.default/publish", MESSAGE | {"routing_key": "q"}
        for origin in FOREIGN, "null", f"http://{self.addresses.http}.foreign.example":
            for label in "text/plain", "application/x-www-form-urlencoded", "multipart/form-data":
                for path, body in (
                    publish,
                    (f"definitions/{self.vhost}", {"queues": [{"name": "n"}]}),
                ):
                    reply = self.api.send("POST", path, body, origin=origin, content_type=label)
                    self.assertIn(reply.status, (401, 403))
            for method in "GET", "OPTIONS":
                reply = self.api.send(method, "users", origin=origin)
                self.assertNotIn("access-control-allow-origin", reply.headers)
        self.assert_status(
            self.api.send("POST", *publish, origin=f"http://{self.api.address}"), 200
        )
        self.assertEqual(self.payloads("q"), "hi")
        self.assertEqual(pick(self.api.get(f"queues/{self.vhost}")), ["q"])

    def test_listed_origins_get_credentials_and_a_wildcard_does_not(self) -> None:
        for listed, credentials in (FRIEND, "true"), ("*", None):
            self.use_own_node(f"management.cors.allow_origins.1 = {listed}\n")
            asking = {"origin": FRIEND, "access_control_request_method": "PUT"}
            preflight = self.http(None).send("OPTIONS", "vhosts/a", **asking)
            self.assertLess(preflight.status, 300)
            for reply in preflight, self.api.send("GET", "users", origin=FRIEND):
                self.assertEqual(reply.headers["access-control-allow-origin"], listed)
                self.assertEqual(reply.headers["access-control-allow-credentials"], credentials)
            form = {"origin": FOREIGN, "content_type": "text/plain"}
            self.api.send("POST", "definitions", {"vhosts": [{"name": "planted"}]}, **form)
            self.assertNotIn("planted", pick(self.api.get("vhosts")))

    def test_guest_must_ask_for_this_machine_by_name(self) -> None:
        """Or a site could point its own name at loopback and use the well-known password."""
        for host, status in {
            "localhost:15672": 200,
            "[::1]:15672": 200,
            self.node_name().partition("@")[2]: 200,
            "foreign.example": 401,
            "localhost.foreign.example": 401,
            "127.0.0.1.foreign.example": 401,
        }.items():
            self.assertEqual(self.api.send("GET", "whoami", host=host).status, status, host)
        self.assert_status(
            self.http(self.add_user("management")).send("GET", "whoami", host="a"), 200
        )

    def test_secrets_stay_out_of_logs_and_replies(self) -> None:
        node, secret = self.use_own_node("log.console.level = debug\n"), "s3cret-marker"
        events = self.channel(vhost="/")
        events.queue_bind(events.queue_declare("e").method.queue, "amq.rabbitmq.event", "#")
        user = {"name": "u", "password": secret, "tags": "administrator"}
        self.api.put("users/u", user)
        stored = self.api.get("users/u")["password_hash"]
        replies = [
            self.api.send("PUT", "users/u", user | {"tags": 5}),
            self.api.send("PUT", "users/u", user | {"password": [secret]}),
            self.api.send("PUT", "users/u", {"password_hash": f"{secret}!", "tags": ""}),
            self.api.send("PUT", "users/u", f'{{"password":"{secret}",'.encode()),
            self.api.send("PUT", "users/u", secret),
            self.api.send("POST", "definitions", {"users": [user], "queues": [{"name": 1}]}),
            self.api.send("POST", "definitions", {"users": [user | {"tags": 5}]}),
            self.api.send("POST", "users/guest/authenticate", {"password": secret}),
            self.api.send("GET", f"auth/hash_password/{secret}"),
            self.http("guest", secret).send("GET", "overview"),
            *(self.http("u", secret).send("GET", path) for path in ("whoami", "nodes", "nowhere")),
            *(
                Http(self.addresses.http, None).send("GET", "whoami", authorization=header)
                for header in (f"Basic {secret}", f"Bearer {secret}", "Basic", "Basic /w==")
            ),
        ]
        self.assertEqual([reply.status for reply in replies[-4:]], [401] * 4)
        with self.refused(403, "Login was refused"):
            self.connect(password=secret)
        replies.append(self.api.send("GET", "queues/%2F/e/messages?limit=500"))
        said = node.log.read_text() + "".join(f"{r.headers}{r.text}" for r in replies)
        for text in secret, stored, basic("u", secret)[6:], basic("guest", secret)[6:]:
            self.assertNotIn(text, said)
        on_disk = b"".join(path.read_bytes() for path in node.data.rglob("*") if path.is_file())
        for text in secret.encode(), base64.b64encode(secret.encode()):
            self.assertFalse(text in on_disk)

    def test_names_stay_text(self) -> None:
        node = self.use_own_node("log.console.level = debug\n")
        names = "../../escaped", "<script>alert(1)</script>", 'a"} 1\\', "a\r\nforged: 1", "\x1b[2J"
        for name in names:
            path = escape(name)
            self.api.put(f"vhosts/{path}")
            self.api.put(f"users/{path}", {"password": "p", "tags": ""})
            self.api.put(f"queues/{path}/{path}", {"durable": True})
            [queue] = pick(self.api.get(f"queues/{path}"))
            self.assertEqual(queue, name.replace("\r\n", ""))
            binding = f"bindings/{path}/e/amq.direct/q/{escape(queue)}"
            replies = [
                self.api.send("POST", binding, {"routing_key": name}),
                self.api.send("GET", f"definitions?download={path}"),
                self.api.send("PUT", f"exchanges/{path}/x", {"type": name}),
                self.api.send("GET", f"nowhere/{path}"),
                self.http(name, "wrong").send("GET", "whoami"),
            ]
            self.assertRegex(replies[0].headers["location"], r"^[\w./%~+-]+$")
            for reply in replies:
                self.assertLess(reply.status, 500)
                self.assertNotIn("forged", reply.headers)
                if reply.text:
                    self.assertEqual(reply.headers.get_content_type(), "application/json")
                    self.assertEqual(reply.headers["x-content-type-options"], "nosniff")
            samples = self.scrape("/metrics/per-object").samples["rabbitmq_queue_messages"]
            self.assertIn(({"vhost": name, "queue": queue}, 0), samples)
        self.assertNotRegex(node.log.read_text(), "(?m)^forged|\x1b")
        self.assertEqual(set(node.data.parent.iterdir()), {node.data, node.config, node.log})
        self.assertFalse(list(node.data.rglob("*escaped*")))
        self.assert_status(self.api.send("GET", "/api/../rabbitmq.conf"), 404)
        policy = self.api.send("GET", "index.html").headers["content-security-policy"]
        self.assertIn("default-src 'none'", policy)
