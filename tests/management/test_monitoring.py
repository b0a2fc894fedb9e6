"""Prometheus metrics and the event exchange."""

import time

from support import (
    EVERYTHING,
    Case,
    Json,
    eventually,
    leveret_only,
    settled,
    unique,
)

QUEUE_GAUGES = {
    "queue_messages": 3,
    "queue_messages_ready": 2,
    "queue_messages_unacked": 1,
    "queue_messages_bytes": 3,
    "queue_messages_ready_bytes": 2,
    "queue_messages_unacked_bytes": 1,
    "queue_messages_persistent": 3,
    "queue_consumers": 1,
}
TYPES = {
    "gauge": f"""{" ".join(QUEUE_GAUGES)} queue_consumer_utilisation queue_process_memory_bytes
        connections channels consumers queues global_consumers global_publishers process_open_fds
        process_max_fds process_resident_memory_bytes resident_memory_limit_bytes
        disk_space_available_bytes disk_space_available_limit_bytes erlang_uptime_seconds
        connection_channels channel_consumers channel_messages_unacked channel_prefetch
        channel_messages_unconfirmed""",
    "counter": """connections_opened_total connections_closed_total channels_opened_total
        channels_closed_total queues_declared_total queues_created_total queues_deleted_total
        connection_incoming_bytes_total connection_outgoing_bytes_total auth_attempts_total
        auth_attempts_failed_total auth_attempts_succeeded_total channel_messages_published_total
        channel_messages_confirmed_total channel_messages_delivered_ack_total
        channel_messages_acked_total exchange_messages_published_total
        queue_messages_published_total queue_messages_delivered_ack_total queue_messages_acked_total
        global_messages_dead_lettered_expired_total global_messages_dead_lettered_rejected_total
        global_messages_dead_lettered_delivery_limit_total global_messages_redelivered_total""",
    "untyped": """build_info identity_info alarms_memory_used_watermark
        alarms_free_disk_space_watermark alarms_file_descriptor_limit""",
}
# What `work` adds to each rabbitmq_global_messages_*_total.
GROWTH = {
    "received": 7,
    "received_confirm": 7,
    "confirmed": 7,
    "routed": 6,
    "unroutable_dropped": 1,
    "unroutable_returned": 0,
    "dead_lettered_maxlen": 1,
    "delivered": 3,
    "delivered_consume_manual_ack": 1,
    "delivered_consume_auto_ack": 0,
    "delivered_get_manual_ack": 1,
    "delivered_get_auto_ack": 1,
    "get_empty": 1,
    "acknowledged": 1,
}
BY = {"user_who_performed_action": "guest"}


class Prometheus(Case):
    def work(self) -> None:
        channel = self.channel()
        self.fill(channel, "q", 0, max_length=5)
        channel.basic_get("q")
        self.fill(channel, "q", 6, max_length=5)
        channel.basic_publish("", "nowhere", b"")
        channel.basic_get("q", auto_ack=True)
        channel.basic_ack(channel.basic_get("q")[0].delivery_tag)
        channel.basic_qos(prefetch_count=1)
        next(channel.consume("q"))

    def test_names_and_types(self) -> None:
        self.work()
        expected = {f"rabbitmq_{n}": kind for kind, names in TYPES.items() for n in names.split()}
        for path in "/metrics", "/metrics/per-object":
            with self.subTest(path):
                settled(lambda path=path: self.assert_has(self.scrape(path).types, expected))
                [(labels, value)] = self.scrape(path).samples["rabbitmq_identity_info"]
                self.assertEqual((labels["rabbitmq_node"], value), (self.node_name(), 1))
                self.assertEqual(labels["rabbitmq_cluster"], self.api.get("cluster-name")["name"])

    def test_values(self) -> None:
        before = self.scrape("/metrics")
        self.work()

        def check() -> None:
            total, each = self.scrape("/metrics"), self.scrape("/metrics/per-object")
            for name, value in QUEUE_GAUGES.items():
                self.assertEqual(each.sum(name, vhost=self.vhost, queue="q"), value, name)
                self.assertEqual(total.samples[f"rabbitmq_{name}"], [({}, each.sum(name))])
            names = {name: f"global_messages_{name}_total" for name in GROWTH}
            self.assertEqual({k: total.sum(n) - before.sum(n) for k, n in names.items()}, GROWTH)
            self.assertEqual(total.sum("queues"), len(self.api.get("queues")))
            self.assertEqual(total.sum("alarms_memory_used_watermark"), 0)
            published = each.sum("exchange_messages_published_total", vhost=self.vhost, exchange="")
            self.assertEqual(published, 7)

        settled(check)

    def test_detailed(self) -> None:
        self.work()
        self.fill(self.channel(vhost=self.add_vhost()), "other", 1)
        queue = {"vhost": self.vhost, "queue": "q"}

        def check(family: str, present: str, value: int, absent: str) -> None:
            samples = self.scrape(f"/metrics/detailed?{family}&vhost={self.vhost}").samples
            self.assertEqual(samples[f"rabbitmq_detailed_{present}"], [(queue, value)])
            self.assertNotIn(f"rabbitmq_detailed_{absent}", samples)

        coarse, consumers = "family=queue_coarse_metrics", "family=queue_consumer_count"
        for row in [
            (coarse, "queue_messages_ready", 2, "queue_consumers"),
            (consumers, "queue_consumers", 1, "queue_messages"),
            (f"{coarse}&{consumers}", "queue_messages", 3, "queue_messages_bytes"),
            ("family=queue_metrics", "queue_messages_bytes", 3, "queue_messages"),
        ]:
            settled(lambda row=row: check(*row))
        self.assertFalse([n for n in self.scrape("/metrics/detailed").samples if "queue" in n])
        cluster = self.scrape("/metrics/detailed?family=vhost_status&family=exchange_names")
        self.assertEqual(cluster.sum("cluster_vhost_status", vhost=self.vhost), 1)
        self.assertEqual(cluster.sum("cluster_exchange_name", vhost=self.vhost, type="headers"), 2)

    @leveret_only
    def test_oldest_message_and_sync_latency(self) -> None:
        started = time.time()
        self.fill(self.channel(), "q", 1)

        def check() -> None:
            metrics = self.scrape("/metrics/per-object")
            age = metrics.sum("queue_oldest_message_age_seconds", vhost=self.vhost, queue="q")
            self.assertTrue(0 < age <= time.time() - started + 0.1, age)
            self.assertGreater(metrics.sum("io_sync_ops_total"), 0)
            self.assertGreater(metrics.sum("io_sync_time_seconds_total"), 0)

        eventually(check)


class Events(Case):
    def test_events(self) -> None:
        listener = self.channel(vhost="/")
        queue = listener.queue_declare("", exclusive=True).method.queue
        listener.queue_bind(queue, "amq.rabbitmq.event", "#")
        v = self.vhost = self.add_vhost()
        user = self.add_user("management")
        self.api.put(f"users/{user}", {"password": "guest", "tags": "monitoring"})
        self.api.put(f"topic-permissions/{v}/{user}", {"exchange": "x", "read": "", "write": "a"})
        intruder = unique("intruder")
        with self.refused(403, "Login was refused"):
            self.connect(intruder)
        with self.connect(user) as connection:
            channel = connection.channel()
            self.fill(channel, "q", 0)
            channel.exchange_declare("x")
            channel.queue_bind("q", "x", "k")
            channel.basic_cancel(channel.basic_consume("q", print, consumer_tag="tag"))
            self.add_policy("q", {"max-length": 1})
            self.api.delete(f"policies/{v}/q")
            channel.queue_unbind("q", "x", "k")
            channel.exchange_delete("x")
            channel.queue_delete("q")
        self.api.put(f"vhost-limits/{v}/max-queues", {"value": 1})
        for path in f"permissions/{v}/{user}", f"users/{user}", f"vhosts/{v}":
            self.api.delete(path)

        here = {"vhost": v, "user_who_performed_action": user}
        binding = here | {"source_name": "x", "source_kind": "exchange", "routing_key": "k"}
        binding |= {"destination_name": "q", "destination_kind": "queue"}
        consumer = here | {"queue": "q", "consumer_tag": "tag"}
        expected = {
            "vhost.created": BY | {"name": v},
            "vhost.deleted": BY | {"name": v},
            "vhost.limits.set": BY | {"vhost": v, "max-queues": 1},
            "user.created": BY | {"name": user},
            "user.password.changed": BY | {"name": user},
            "user.tags.set": BY | {"name": user, "tags": ["monitoring"]},
            "user.deleted": BY | {"name": user},
            "user.authentication.success": {"name": user, "auth_mechanism": "PLAIN"},
            "user.authentication.failure": {"name": intruder},
            "permission.created": BY | EVERYTHING | {"user": user, "vhost": v},
            "permission.deleted": BY | {"user": user, "vhost": v},
            "topic.permission.created": BY | {"user": user, "exchange": "x", "write": "a"},
            "connection.created": {"vhost": v, "user": user, "ssl": False},
            "connection.closed": {"node": self.node_name()},
            "channel.created": {"vhost": v, "user": user, "number": 1},
            "channel.closed": {"user_who_performed_action": user},
            "queue.created": here | {"name": "q", "durable": True, "auto_delete": False},
            "queue.deleted": here | {"name": "q"},
            "exchange.created": here | {"name": "x", "type": "direct", "durable": False},
            "exchange.deleted": here | {"name": "x"},
            "binding.created": binding,
            "binding.deleted": binding,
            "consumer.created": consumer | {"ack_required": True, "exclusive": False},
            "consumer.deleted": consumer,
            "policy.set": BY | {"vhost": v, "name": "q", "definition": {"max-length": 1}},
            "policy.cleared": BY | {"vhost": v, "name": "q"},
        }
        seen: dict[str, Json] = {}

        def all_came() -> None:
            while (event := listener.basic_get(queue, auto_ack=True))[0]:
                key, properties = event[0].routing_key, event[1]
                seen[key] = properties
                if key in expected and expected[key].items() <= properties.headers.items():
                    del expected[key]
            self.assertEqual({k: seen[k].headers if k in seen else None for k in expected}, {})

        eventually(all_came)
        properties = seen["queue.created"]
        self.assertEqual(properties.timestamp, properties.headers["timestamp_in_ms"] // 1000)
        self.assertAlmostEqual(properties.timestamp, time.time(), delta=60)
        with self.refused(403, "cannot publish to internal exchange"):
            listener.basic_publish("amq.rabbitmq.event", "user.created", b"")
