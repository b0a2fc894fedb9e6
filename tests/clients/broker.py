"""Provides a broker for tests that use real client libraries."""

import os
import re
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 60
READY = "Leveret is ready"
LISTENERS = """\
listeners.tcp.1 = 127.0.0.1:0
management.tcp.ip = 127.0.0.1
management.tcp.port = 0
prometheus.tcp.ip = 127.0.0.1
prometheus.tcp.port = 0
"""


@dataclass(frozen=True)
class Addresses:
    """Each is HOST:PORT, or empty if that listener is off."""

    amqp: str
    http: str
    prometheus: str


class StartFailed(RuntimeError):
    """Carries all that the broker printed."""


class Node:
    """A Leveret process on free loopback ports, with its files in `directory`."""

    def __init__(self, directory: Path, settings: str = "") -> None:
        self.config, self.data = directory / "rabbitmq.conf", directory / "data"
        self.log = directory / "output"
        self.config.write_text(LISTENERS + settings)

    def start(self) -> Addresses:
        command = [binary(), "serve", "--config", self.config, "--data-dir", self.data]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, text=True)
        with killed_if_slow(self.process):
            while READY not in (output := self.log.read_text()):
                if self.process.poll() is not None:
                    raise StartFailed(self.log.read_text())
                time.sleep(0.005)
        listening = dict(re.findall(r"^(.+) listening on (\S+)$", output, re.MULTILINE))
        names = "AMQP 0-9-1", "HTTP API", "Prometheus"
        return Addresses(*(listening.get(name, "") for name in names))

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    def stop(self) -> None:
        self.process.terminate()
        with killed_if_slow(self.process):
            status = self.process.wait()
        if status != 0:
            raise RuntimeError(f"the broker exited with status {status}:\n{self.log.read_text()}")


@contextmanager
def fresh_node(settings: str = "") -> Iterator[tuple[Node, Addresses]]:
    """A broker that must stop cleanly."""
    with tempfile.TemporaryDirectory(prefix="leveret-") as directory:
        node = Node(Path(directory), settings)
        addresses = node.start()
        try:
            yield node, addresses
        finally:
            node.stop()


@contextmanager
def broker_uri() -> Iterator[str]:
    """The broker that LEVERET_TEST_URI names, or else a fresh one."""
    if uri := os.environ.get("LEVERET_TEST_URI"):
        yield uri
        return
    with fresh_node() as (_, addresses):
        yield f"amqp://guest:guest@{addresses.amqp}"


def binary() -> Path:
    target = Path(os.environ.get("CARGO_TARGET_DIR", REPOSITORY / "target"))
    path = Path(os.environ.get("LEVERET_BINARY", target / "debug" / "leveret"))
    if not path.exists():
        raise RuntimeError(f"{path} is missing: run `cargo build`")
    return path


@contextmanager
def killed_if_slow(process: subprocess.Popen[str]) -> Iterator[None]:
    watchdog = threading.Timer(TIMEOUT_SECONDS, process.kill)
    watchdog.start()
    try:
        yield
    finally:
        watchdog.cancel()
