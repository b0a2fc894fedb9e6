"""What the management tests share: a broker, an HTTP client and a base class.

    PYTHONPATH=tests/clients python -m unittest discover --start-directory tests/management

starts Leveret. To test a running broker whose administrator is guest, give LEVERET_TEST_AMQP,
LEVERET_TEST_HTTP and LEVERET_TEST_PROMETHEUS as HOST:PORT. RabbitMQ needs the plugins
rabbitmq_management, rabbitmq_prometheus and rabbitmq_event_exchange, and these settings:

    collect_statistics_interval = 500
    management.sample_retention_policies.global.minute = 1
    management.sample_retention_policies.basic.minute = 1
    management.sample_retention_policies.detailed.10 = 1

RABBITMQ_TEST_HTTP names a RabbitMQ beside Leveret, which is given Leveret's export to import.
"""

import atexit
import base64
import json
import os
import time
import unittest
import uuid
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from http.client import HTTPConnection, HTTPMessage
from typing import Any
from urllib.parse import quote

import pika
from pika.adapters.blocking_connection import BlockingChannel
from pika.exceptions import AMQPError

from broker import Addresses, Node, fresh_node
from exposition import Metrics

Json = Any
PATIENCE_SECONDS = 10
PASSWORD = "guest"
EVERYTHING = {"configure": ".*", "write": ".*", "read": ".*"}
PEEK = {"count": 100, "ackmode": "ack_requeue_true", "encoding": "auto"}
MESSAGE = {"properties": {}, "routing_key": "k", "payload": "hi", "payload_encoding": "string"}


def escape(name: str) -> str:
    return quote(name, safe="")


def unique(prefix: str) -> str:
    return f"{prefix}-{uuid.uuid4().hex[:8]}"


def host_and_port(address: str) -> tuple[str, int]:
    host, _, port = address.rpartition(":")
    return host, int(port)


def basic(user: str, password: str = PASSWORD) -> str:
    return "Basic " + base64.b64encode(f"{user}:{password}".encode()).decode()


def pick(items: list[Json], field: str = "name") -> list[Json]:
    return [item[field] for item in items]


@dataclass
class Reply:
    status: int
    headers: HTTPMessage
    text: str

    @property
    def json(self) -> Json:
        return json.loads(self.text) if self.text else None


class Http:
    """Paths without a leading slash are under /api. Bodies other than bytes are sent as JSON."""

    def __init__(self, address: str, user: str | None = "guest", password: str = PASSWORD) -> None:
        self.address = address
        self.login = {} if user is None else {"authorization": basic(user, password)}

    def connection(self) -> HTTPConnection:
        return HTTPConnection(self.address, timeout=PATIENCE_SECONDS)

    def send(self, method: str, path: str, body: Json = None, **headers: str) -> Reply:
        if body is not None:
            headers.setdefault("content_type", "application/json")
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        headers = self.login | {name.replace("_", "-"): text for name, text in headers.items()}
        connection = self.connection()
        try:
            connection.request(method, path if path[0] == "/" else f"/api/{path}", body, headers)
            response = connection.getresponse()
            return Reply(response.status, response.headers, response.read().decode())
        finally:
            connection.close()

    def succeed(self, method: str, path: str, body: Json = None) -> Json:
        reply = self.send(method, path, body)
        assert reply.status < 300, f"{method} {path}: {reply.status} {reply.text}"
        return reply.json

    def get(self, path: str) -> Json:
        return self.succeed("GET", path)

    def put(self, path: str, body: Json = None) -> Json:
        return self.succeed("PUT", path, body)

    def post(self, path: str, body: Json = None) -> Json:
        return self.succeed("POST", path, body)

    def delete(self, path: str) -> Json:
        return self.succeed("DELETE", path)


@cache
def shared_broker() -> Addresses:
    if "LEVERET_TEST_HTTP" in os.environ:
        return Addresses(*(os.environ[f"LEVERET_TEST_{p}"] for p in ("AMQP", "HTTP", "PROMETHEUS")))
    stack = ExitStack()
    _, addresses = stack.enter_context(fresh_node())
    atexit.register(stack.close)
    return addresses


LEVERET = Http(shared_broker().http).get("overview")["product_name"] == "Leveret"
leveret_only = unittest.skipUnless(LEVERET, "RabbitMQ lacks this")


def differs(*, rabbitmq: Json, leveret: Json) -> Json:
    """Marks a deliberate difference between the brokers."""
    return leveret if LEVERET else rabbitmq


def eventually(check: Callable[[], object]) -> None:
    """Repeats `check` until it raises nothing."""
    deadline = time.monotonic() + PATIENCE_SECONDS
    while time.monotonic() < deadline:
        with suppress(AssertionError, LookupError):
            check()
            return
        time.sleep(0.02)
    check()


def settled(check: Callable[[], object]) -> None:
    """RabbitMQ's statistics lag. Leveret's must be right at once."""
    check() if LEVERET else eventually(check)


def close(connection: pika.BlockingConnection) -> None:
    with suppress(AMQPError):
        connection.close()


class Case(unittest.TestCase):
    """Gives each test a virtual host of its own, and removes what the test made."""

    maxDiff = None

    def setUp(self) -> None:
        self.cleanups = ExitStack()
        self.addCleanup(self.cleanups.close)
        self.use(shared_broker())
        self.vhost = self.add_vhost()

    def use(self, addresses: Addresses) -> None:
        self.addresses, self.api = addresses, Http(addresses.http)

    def use_own_node(self, settings: str = "") -> Node:
        """For tests that disturb the whole broker. Its data goes with it."""
        node, addresses = self.cleanups.enter_context(fresh_node(settings))
        self.use(addresses)
        self.api.put(f"vhosts/{self.vhost}")
        return node

    def crash(self, node: Node) -> None:
        node.kill()
        self.use(node.start())

    def remove_later(self, path: str) -> None:
        if self.addresses == shared_broker():
            self.cleanups.callback(self.api.send, "DELETE", path)

    def add_vhost(self, name: str = "", **body: Json) -> str:
        name = name or unique("vhost")
        self.remove_later(f"vhosts/{escape(name)}")
        self.api.put(f"vhosts/{escape(name)}", body)
        return name

    def add_user(self, tags: str = "", name: str = "", **patterns: str) -> str:
        """A user with every right in the test's virtual host, unless `patterns` narrow them."""
        name = name or unique("user")
        self.remove_later(f"users/{escape(name)}")
        self.api.put(f"users/{escape(name)}", {"password": PASSWORD, "tags": tags})
        self.permit(name, **patterns)
        return name

    def permit(self, user: str, **patterns: str) -> None:
        self.api.put(f"permissions/{self.vhost}/{escape(user)}", EVERYTHING | patterns)

    def add_policy(self, name: str, definition: Json, kind: str = "policies", **more: Json) -> None:
        body = {"pattern": f"^{name}$", "definition": definition} | more
        self.api.put(f"{kind}/{self.vhost}/{name}", body)

    def http(self, user: str | None, password: str = PASSWORD) -> Http:
        return Http(self.addresses.http, user, password)

    def scrape(self, path: str) -> Metrics:
        reply = Http(self.addresses.prometheus, None).send("GET", path)
        self.assert_status(reply, 200)
        self.assertIn("text/plain; version=0.0.4", reply.headers["content-type"])
        return Metrics(reply.text)

    def node_name(self) -> str:
        return self.api.get("overview")["node"]

    def connect(
        self, user: str = "guest", vhost: str = "", password: str = PASSWORD
    ) -> pika.BlockingConnection:
        address, login = host_and_port(self.addresses.amqp), pika.PlainCredentials(user, password)
        parameters = pika.ConnectionParameters(*address, vhost or self.vhost, login)
        connection = pika.BlockingConnection(parameters)
        self.cleanups.callback(close, connection)
        return connection

    def channel(self, user: str = "guest", vhost: str = "") -> BlockingChannel:
        channel = self.connect(user, vhost).channel()
        channel.confirm_delivery()
        return channel

    def fill(self, channel: BlockingChannel, queue: str, count: int, **arguments: Json) -> None:
        """Declares a queue, with `max_length` for x-max-length, and publishes 0, 1, 2..."""
        arguments = {"x-" + name.replace("_", "-"): value for name, value in arguments.items()}
        channel.queue_declare(queue, durable=True, arguments=arguments)
        for number in range(count):
            channel.basic_publish("", queue, str(number), pika.BasicProperties(delivery_mode=2))

    def payloads(self, queue: str) -> str:
        return "".join(pick(self.api.post(f"queues/{self.vhost}/{queue}/get", PEEK), "payload"))

    def assert_has(self, actual: Json, expected: dict[str, Json]) -> None:
        self.assertEqual({key: actual.get(key, "(absent)") for key in expected}, expected)

    def assert_status(self, reply: Reply, status: int, reason: str = "") -> None:
        self.assertEqual(reply.status, status, reply.text[:500])
        if reason:
            self.assertIn(reason, str(reply.json["reason"]))

    @contextmanager
    def refused(self, code: int, text: str) -> Iterator[None]:
        with self.assertRaises(AMQPError) as caught:
            yield
        # pika wraps what the broker says during the handshake in a message of its own.
        said = " ".join(map(str, caught.exception.args)).replace("\\'", "'")
        self.assertRegex(said, rf"\b{code}\b")
        self.assertIn(text, said)

    def assert_closed(self, connection: pika.BlockingConnection, text: str) -> None:
        with self.refused(320, f"CONNECTION_FORCED - {text}"):
            connection.sleep(PATIENCE_SECONDS)
