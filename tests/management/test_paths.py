"""The settings that move the API and the metrics to other paths."""

import unittest

from broker import fresh_node
from support import Http, leveret_only


@leveret_only
class Paths(unittest.TestCase):
    def test_the_api_moves_behind_a_prefix(self) -> None:
        with fresh_node("management.path_prefix = /mq") as (_, addresses):
            api = Http(addresses.http)
            self.assertEqual(api.get("/mq/api/whoami")["name"], "guest")
            self.assertEqual(api.send("GET", "/api/whoami").status, 404)

    def test_the_metrics_move(self) -> None:
        with fresh_node("prometheus.path = /figures") as (_, addresses):
            scraper = Http(addresses.prometheus, None)
            for path in "/figures", "/figures/per-object":
                self.assertIn("rabbitmq_connections", scraper.send("GET", path).text)
            self.assertEqual(scraper.send("GET", "/metrics").status, 404)
