"""Provides a broker for tests that use real client libraries."""

import os
import subprocess
import tempfile
import threading
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

REPOSITORY = Path(__file__).resolve().parents[2]
TIMEOUT_SECONDS = 60
LISTENING = "AMQP 0-9-1 listening on "
READY = "Leveret is ready"


@contextmanager
def broker_uri() -> Iterator[str]:
    """The broker that LEVERET_TEST_URI names, or else a fresh one that must stop cleanly."""
    if uri := os.environ.get("LEVERET_TEST_URI"):
        yield uri
        return
    with tempfile.TemporaryDirectory(prefix="leveret-") as directory:
        config = Path(directory, "rabbitmq.conf")
        config.write_text("listeners.tcp.1 = 127.0.0.1:0\n")
        command = [binary(), "serve", "--config", config, "--data-dir", Path(directory, "data")]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
            try:
                with killed_if_slow(process):
                    address = address_when_ready(process.stdout or [])
                yield f"amqp://guest:guest@{address}"
            finally:
                process.terminate()
                with killed_if_slow(process):
                    process.communicate()
        if process.returncode != 0:
            raise RuntimeError(f"the broker exited with status {process.returncode}")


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


def address_when_ready(output: Iterable[str]) -> str:
    address = None
    for line in map(str.strip, output):
        if line.startswith(LISTENING):
            address = line.removeprefix(LISTENING)
        elif line == READY and address:
            return address
    raise RuntimeError("the broker did not report an address and become ready")
