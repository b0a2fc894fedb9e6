"""The manual's shell blocks, and rabbitmqadmin v2 when it is on the PATH."""

import json
import re
import shlex
import shutil
import subprocess
import tempfile
import unittest
from pathlib import Path

from broker import REPOSITORY, TIMEOUT_SECONDS
from support import LEVERET, Case, host_and_port, pick, settled

# A command, then what its output must hold. All run in the virtual host {v}.
COMMANDS = """
show overview => 4.2.5
vhosts declare --name {v} --description Orders
vhosts enable_deletion_protection --name {v}
vhosts disable_deletion_protection --name {v}
vhosts list => Orders
users declare --name {v} --password p --tags monitoring
users list => monitoring
permissions declare --username {v} --configure ^mine --read .* --write .*
permissions list => ^mine
user_limits declare --username {v} --name max-channels --value 77
user_limits list => 77
vhost_limits declare --name max-queues --value 88
vhost_limits list => 88
queues declare --name orders --type classic --durable true
exchanges declare --name shop --type topic --durable true
bindings declare --source shop --destination-type queue --destination orders --routing-key a.#
bindings list => a.#
exchanges list => shop
publish message --exchange shop --routing-key a.b --payload parcel => routed successfully
get messages --queue orders --ack-mode ack_requeue_true => parcel
queues list => orders
queues show --name orders => orders
queues purge --name orders
policies declare --name short --pattern ^orders --apply-to queues --definition '{{"expires":99999}}'
policies update_definition --name short --definition-key max-length --new-value 66
policies list => 66
policies list_matching_object --name orders --type queues => short
declare operator_policy --name cap --pattern . --apply-to queues --definition '{{"max-length":55}}'
operator_policies list => cap
parameters list_all => vhost-limits
global_parameters set --name {v} --value '{{"a":44}}'
global_parameters list => 44
global_parameters clear --name {v}
definitions export --stdout => shop
definitions export_from_vhost --file {file}
bindings delete --source shop --destination-type queue --destination orders --routing-key a.#
queues delete --name orders
exchanges delete --name shop
policies delete --name short
definitions import_into_vhost --file {file}
bindings list => a.#
connections list => {v}
connections list_of_user --username {v} => {v}
channels list => {v}
list consumers => watcher
show overview => 4.2.5
show churn => opened
nodes list => {node}
auth_attempts stats --node {node} => amqp
feature_flags list => enabled
deprecated_features list => global_qos
plugins list_all => rabbitmq_management
health_check local_alarms => passed
health_check cluster_wide_alarms => passed
health_check node_is_quorum_critical => passed
health_check port_listener --port {port} => passed
health_check protocol_listener --protocol amqp091 => passed
nodes memory_breakdown_in_bytes --node {node}
connections close_of_user --username {v}
user_limits delete --username {v} --name max-channels
vhost_limits delete --name max-queues
permissions delete --username {v}
users delete --name {v}
vhosts delete --name {v}
"""


class Tools(Case):
    def run_tool(self, *command: str, directory: str) -> str:
        result = subprocess.run(
            command, cwd=directory, capture_output=True, text=True, timeout=TIMEOUT_SECONDS
        )
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        return result.stdout

    def test_manual(self) -> None:
        """Each request must succeed, and a `# =>` line is the reply to the one before it."""
        page = (REPOSITORY / "docs" / "http-api.md").read_text()
        if LEVERET:
            self.use_own_node()
        else:
            page = page.partition("## Definitions")[0]
        script = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL))
        script = script.replace("localhost:15672", self.addresses.http)
        self.assertNotIn("localhost", script)
        strict = 'set -eu; curl() { command curl --noproxy "*" -sS --fail-with-body "$@"; echo; }\n'
        first, *rest = re.split(r"^# => (.*)\n", script, flags=re.MULTILINE)
        with tempfile.TemporaryDirectory() as directory:
            marked = "printf '\\0'\n".join([strict + first, *rest[1::2]])
            outputs = self.run_tool("bash", "-c", marked, directory=directory).split("\0")
        self.assertTrue(rest)
        for expected, output in zip(rest[::2], outputs[:-1], strict=True):
            last = json.loads(output.strip().splitlines()[-1])
            self.assertEqual(last, json.loads(expected))
        self.assertNotIn("shop", pick(self.api.get("vhosts")))

    @unittest.skipUnless(shutil.which("rabbitmqadmin"), "needs rabbitmqadmin v2 on the PATH")
    def test_rabbitmqadmin(self) -> None:
        directory = self.cleanups.enter_context(tempfile.TemporaryDirectory())
        if LEVERET:
            self.use_own_node()  # An idle broker's replies must be readable too.
        v, (host, port) = self.vhost, host_and_port(self.addresses.http)
        channel = self.channel(self.add_user(name=v))
        channel.basic_consume(
            channel.queue_declare("q").method.queue, print, consumer_tag="watcher"
        )
        tool = shlex.split(f"rabbitmqadmin -H {host} -P {port} -u guest -p guest -V {v}")
        names = {"v": v, "node": self.node_name(), "file": Path(directory, "export.json")}
        names["port"] = host_and_port(self.addresses.amqp)[1]

        def check(line: str) -> None:
            command, _, expected = line.partition(" => ")
            self.assertIn(
                expected, self.run_tool(*tool, *shlex.split(command), directory=directory)
            )

        for line in COMMANDS.format(**names).strip().splitlines():
            with self.subTest(line):
                settled(lambda line=line: check(line))
        self.assertNotIn(v, pick(self.api.get("vhosts")) + pick(self.api.get("users")))
