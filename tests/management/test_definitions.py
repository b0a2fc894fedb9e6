"""Export and import of definitions, also at boot."""

import base64
import hashlib
import json
import os
import tempfile
import unittest
from pathlib import Path

from broker import StartFailed, fresh_node
from support import (
    EVERYTHING,
    PASSWORD,
    Case,
    Http,
    Json,
    differs,
    leveret_only,
    pick,
    unique,
)

IN_VHOST = ["policies", "queues", "exchanges", "bindings", "parameters"]
SECTIONS = [*IN_VHOST, "vhosts", "users", "permissions", "topic_permissions", "global_parameters"]


def hashed(algorithm: str) -> str:
    digest = hashlib.new(algorithm, b"salt" + PASSWORD.encode()).digest()
    return base64.b64encode(b"salt" + digest).decode()


def document(name: str) -> Json:
    """One of everything, as 4.2 exports it. The vhost, user and global parameter are `name`."""
    here = {"vhost": name}
    about = {"description": "Orders", "tags": ["a"]}
    flags = {"durable": True, "auto_delete": False}
    arguments = {"x-queue-type": "classic", "x-max-priority": 3, "own": [1.5, {"a": True}]}
    user = {"name": name, "password_hash": hashed("sha256"), "tags": ["management", "monitoring"]}
    user |= {"hashing_algorithm": "rabbit_password_hashing_sha256", "limits": {"max-channels": 9}}
    policy = {"name": "p", "pattern": "^q$", "definition": {"max-length": 2}, "priority": 1}
    policy["apply-to"] = "queues"
    ceiling = {key: policy[key] for key in ("pattern", "definition", "priority", "apply-to")}
    binding = here | {"source": "x", "routing_key": "a.#", "arguments": {}}
    return {
        "rabbit_version": "4.2.5",
        "vhosts": [about | {"name": name, "metadata": about | {"default_queue_type": "classic"}}],
        "users": [user],
        "permissions": [here | EVERYTHING | {"user": name}],
        "topic_permissions": [here | {"user": name, "exchange": "x", "write": "^a", "read": ""}],
        "parameters": [
            here | {"component": "operator_policy", "name": "o", "value": ceiling},
            here | {"component": "vhost-limits", "name": "limits", "value": {"max-queues": 9}},
        ],
        "global_parameters": [{"name": name, "value": {"a": 1}}],
        "policies": [here | policy],
        "queues": [here | flags | {"name": "q", "arguments": arguments}],
        "exchanges": [
            here | flags | {"name": "x", "type": "topic", "internal": False, "arguments": {}}
        ],
        "bindings": [
            binding | {"destination": "amq.fanout", "destination_type": "exchange"},
            binding | {"destination": "q", "destination_type": "queue"},
        ],
    }


def part_about(name: str, export: Json) -> Json:
    def ordered(items: list[Json]) -> list[Json]:
        return sorted(items, key=lambda item: json.dumps(item, sort_keys=True))

    return {
        section: ordered(
            [
                item
                for item in export[section]
                if name == item.get("vhost", item.get("name")) and item.get("user") != "guest"
            ]
        )
        for section in SECTIONS
    }


def as_saved_on_windows(definitions: Json) -> bytes:
    return f"\n{json.dumps(definitions, indent=2)}\n\n".replace("\n", "\r\n").encode("utf-8-sig")


class Definitions(Case):
    def new_document(self, api: Http | None = None) -> tuple[str, Json]:
        name = unique("imported")
        for kind in "vhosts", "users", "global-parameters":
            self.cleanups.callback((api or self.api).send, "DELETE", f"{kind}/{name}")
        return name, document(name)

    def assert_works(self, name: str) -> None:
        channel = self.channel(name, name)
        for _ in range(3):
            channel.basic_publish("x", "a.b", b"")
        self.assertEqual(channel.queue_delete("q").method.message_count, 2)

    def test_what_is_imported_is_exported(self) -> None:
        name, definitions = self.new_document()
        for path in "definitions", "all-configuration":
            self.assert_status(self.api.send("POST", path, definitions), 204)
            self.assertEqual(part_about(name, self.api.get(path)), part_about(name, definitions))
        self.assert_works(name)

    def test_export_leaves_out_what_cannot_be_declared(self) -> None:
        channel = self.channel()
        channel.queue_declare("private", exclusive=True)
        channel.queue_bind("private", "amq.fanout")
        channel.queue_declare("transient")
        export = self.api.get(f"definitions/{self.vhost}")
        self.assertEqual(pick(export["queues"]), ["transient"])
        self.assert_has(export, {"exchanges": [], "bindings": []})
        download = self.api.send("GET", "definitions?download=saved.json")
        self.assertRegex(
            download.headers["content-disposition"], 'attachment; filename="?saved.json'
        )

    def test_copying_one_vhost_into_another(self) -> None:
        name, definitions = self.new_document()
        self.api.post("definitions", definitions)
        export = self.api.get(f"definitions/{name}")
        self.assert_status(self.api.send("POST", f"definitions/{self.vhost}", export), 204)
        copy = self.api.get(f"definitions/{self.vhost}")
        for section in IN_VHOST:
            self.assertTrue(copy[section], section)
            self.assertCountEqual(copy[section], export[section])

    def test_ways_of_sending(self) -> None:
        multipart = (
            b'--edge\r\nContent-Disposition: form-data; name="file"; filename="d.json"\r\n'
            b"Content-Type: application/json\r\n\r\n%b\r\n--edge--\r\n"
        )
        for label, wrapper, status in [
            ("application/json; charset=utf-8", b"%b", 204),
            ("multipart/form-data; boundary=edge", multipart, 204),
            ("application/x-www-form-urlencoded", b"%b", differs(rabbitmq=415, leveret=204)),
        ]:
            with self.subTest(label):
                name, definitions = self.new_document()
                body = wrapper % json.dumps(definitions).encode()
                reply = self.api.send("POST", "definitions", body, content_type=label)
                self.assert_status(reply, status)
                self.assertEqual(name in pick(self.api.get("vhosts")), status == 204)

    @leveret_only
    def test_a_byte_order_mark_and_crlf(self) -> None:
        name, definitions = self.new_document()
        self.api.post("definitions", as_saved_on_windows(definitions))
        self.assert_works(name)
        reply = self.api.send("POST", "definitions", json.dumps(definitions).encode("utf-16"))
        self.assert_status(reply, 400, "UTF")

    def test_exports_of_older_versions(self) -> None:
        md5 = {"password_hash": hashed("md5"), "hashing_algorithm": "rabbit_password_hashing_md5"}
        described = {"description": "Orders", "tags": []}
        for version, user, vhost in [
            ("3.8.2", {"tags": "management,monitoring", **md5}, {}),
            ("3.8.35", {"tags": "management,monitoring", "hashing_algorithm": None}, {}),
            ("3.9.29", {"limits": {}}, {"limits": [], "metadata": described}),
            (
                "3.12.14",
                {"limits": {}},
                {"metadata": described | {"default_queue_type": "classic"}},
            ),
            ("3.13.7", {}, {"default_queue_type": "undefined", "metadata": described}),
            ("4.0.5", {}, {"metadata": described | {"default_queue_type": "undefined"}}),
        ]:
            with self.subTest(version):
                name, old = self.new_document()
                old |= {"rabbit_version": version, "rabbitmq_version": version}
                old |= {"product_name": "RabbitMQ", "vhosts": [{"name": name} | vhost]}
                del old["users"][0]["limits"]
                old["users"][0] |= user
                old["queues"][0] |= {"type": "classic", "arguments": {"x-queue-mode": "lazy"}}
                old["policies"][0]["definition"] = {"max-length": 2, "queue-mode": "lazy"}
                self.api.post("definitions", old)
                self.assertEqual(
                    self.api.get(f"users/{name}")["tags"], ["management", "monitoring"]
                )
                # RabbitMQ imports a null algorithm, and then refuses the user's logins.
                if old["users"][0]["hashing_algorithm"] or differs(rabbitmq=False, leveret=True):
                    self.assert_works(name)

    @leveret_only
    def test_mirroring_keys_are_reported_and_dropped(self) -> None:
        node = self.use_own_node()
        old = document("old")
        mirrored = {"ha-mode": "exactly", "ha-params": 2, "ha-sync-mode": "automatic"}
        [policy] = old["policies"]
        old["policies"] = [
            policy | {"definition": mirrored | {"max-length": 2}},
            policy | {"name": "nothing-left", "definition": mirrored, "priority": 0},
        ]
        reply = self.api.send("POST", "definitions", old)
        self.assert_status(reply, 200)
        self.assertEqual(self.api.get("policies/old"), [policy])
        for report in *reply.json["notices"], node.log.read_text():
            self.assertIn("ha-mode", report)

    @leveret_only
    def test_a_node_takes_its_own_export_unchanged(self) -> None:
        channel, path = self.channel(), f"definitions/{self.vhost}"
        self.fill(channel, "q", 0)
        channel.queue_bind("q", "amq.match", arguments={"n": 1})
        self.api.put(f"vhost-limits/{self.vhost}/max-queues", {"value": 0})
        export = self.api.get(path)
        self.api.post(path, export)
        self.assertEqual(self.api.get(path), export)
        self.api.post(f"definitions/{self.add_vhost()}", export)

    @leveret_only
    def test_nothing_is_left_out_unsaid(self) -> None:
        path = f"definitions/{self.vhost}"
        for body in b"", b"[]", b"null":
            self.assert_status(self.api.send("POST", path, body), 400, "object")
        log = {"source": "amq.rabbitmq.log", "destination": "q", "destination_type": "queue"}
        odd = {"queue": [{"name": "q"}], "users": [{"name": "u"}], "bindings": [log]}
        notices = " ".join(self.api.post(path, odd)["notices"])
        for name in "'queue'", "'users'", "'amq.rabbitmq.log'":
            self.assertIn(name, notices)

    def test_import_is_all_or_nothing(self) -> None:
        for section, change, reason in [
            ("policies", {"definition": {"odd": 1}}, "odd"),
            ("permissions", {"read": "("}, ""),
            ("permissions", {"user": "nobody"}, ""),
            ("exchanges", {"type": "odd"}, "odd"),
            ("queues", {"vhost": "nowhere"}, "nowhere"),
        ]:
            with self.subTest(section=section, change=change):
                name, definitions = self.new_document()
                definitions[section][-1] |= change
                self.assert_status(self.api.send("POST", "definitions", definitions), 400, reason)
                left = any(part_about(name, self.api.get("definitions")).values())
                self.assertEqual(left, differs(rabbitmq=True, leveret=False))

    @leveret_only
    def test_an_import_that_fails_late_changes_nothing(self) -> None:
        name, definitions = self.new_document()
        self.api.post("definitions", definitions)
        for section, change, reason in [
            ("queues", {"durable": False}, "durable"),
            ("queues", {"name": "n", "arguments": {"x-message-ttl": -1}}, "x-message-ttl"),
            ("exchanges", {"type": "fanout"}, "type"),
            ("bindings", {"destination": "nothing"}, "nothing"),
            ("bindings", {"source": "amq.match", "arguments": {"x-match": "odd"}}, "x-match"),
        ]:
            with self.subTest(section=section, change=change):
                changed = document(name)
                changed["users"][0]["tags"] = ["administrator"]
                changed["queues"].insert(0, changed["queues"][0] | {"name": "new"})
                changed[section][-1] |= change
                self.assert_status(self.api.send("POST", "definitions", changed), 400, reason)
                export = self.api.get("definitions")
                self.assertEqual(part_about(name, export), part_about(name, definitions))

    @unittest.skipUnless("RABBITMQ_TEST_HTTP" in os.environ, "needs RABBITMQ_TEST_HTTP")
    def test_exchanging_exports_with_rabbitmq(self) -> None:
        rabbitmq = Http(os.environ["RABBITMQ_TEST_HTTP"])
        self.use_own_node()
        self.cleanups.callback(rabbitmq.send, "DELETE", f"vhosts/{self.vhost}")
        for source, target in (self.api, rabbitmq), (rabbitmq, self.api):
            name, definitions = self.new_document(rabbitmq)
            source.post("definitions", definitions)
            target.post("definitions", source.get("definitions"))
            export = target.get("definitions")
            self.assertEqual(part_about(name, export), part_about(name, definitions))


@leveret_only
class AtBoot(Case):
    def setUp(self) -> None:
        super().setUp()
        self.directory = Path(self.cleanups.enter_context(tempfile.TemporaryDirectory()))

    def boot(self, settings: str) -> Json:
        with fresh_node(settings) as (_, addresses):
            return Http(addresses.http, "shop").get("definitions")

    def test_file_and_directory(self) -> None:
        whole = document("shop")
        whole["users"][0]["tags"] = ["administrator"]
        file, parts = self.directory / "all.json", self.directory / "parts"
        file.write_bytes(as_saved_on_windows(whole))
        parts.mkdir()
        for name, sections in ("2.json", IN_VHOST), ("1.json", SECTIONS[len(IN_VHOST) :]):
            (parts / name).write_text(json.dumps({section: whole[section] for section in sections}))
        backend = "definitions.import_backend = local_filesystem\n"
        for settings in [
            f"load_definitions = {file}",
            f"management.load_definitions = {file}",
            f"{backend}definitions.local.path = {file}",
            f"{backend}definitions.local.path = {parts}",
        ]:
            with self.subTest(settings):
                export = self.boot(settings)
                self.assertEqual(part_about("shop", export), part_about("shop", whole))
                self.assertEqual(pick(export["users"]), ["shop"], "there must be no guest")

    def test_an_unchanged_file_is_skipped_only_when_asked(self) -> None:
        file = self.directory / "all.json"
        whole = document("shop")
        whole["users"][0]["tags"] = ["administrator"]
        for skip, status in ("true", 404), ("false", 200):
            file.write_text(json.dumps(whole | {"vhosts": [*whole["vhosts"], {"name": "spare"}]}))
            settings = f"load_definitions = {file}\ndefinitions.skip_if_unchanged = {skip}"
            with self.subTest(skip), fresh_node(settings) as (node, addresses):
                Http(addresses.http, "shop").succeed("DELETE", "vhosts/spare")
                node.stop()
                api = Http(node.start().http, "shop")
                self.assertEqual(api.send("GET", "vhosts/spare").status, status)
                node.stop()
                file.write_text(json.dumps(whole | {"vhosts": [*whole["vhosts"], {"name": "new"}]}))
                self.assertEqual(Http(node.start().http, "shop").get("vhosts/new")["name"], "new")

    def test_a_bad_file_stops_the_start(self) -> None:
        file = self.directory / "bad.json"
        orphan = json.dumps({"queues": [{"vhost": "nowhere", "name": "q"}]})
        for text, cause in (
            (None, "No such file"),
            ('{\n"users": [,]}', "line 2"),
            (orphan, "nowhere"),
            ("\n", "JSON object"),
        ):
            if text:
                file.write_text(text)
            with self.subTest(cause), self.assertRaisesRegex(StartFailed, f"bad.json.*{cause}"):
                self.boot(f"load_definitions = {file}")
