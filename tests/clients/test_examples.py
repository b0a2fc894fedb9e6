"""Runs every example with pika and with amqplib. Both must print the same, expected text."""

import os
import re
import subprocess
import sys
import unittest
from pathlib import Path

import pika
from pika.exceptions import ChannelClosedByBroker

from broker import REPOSITORY, TIMEOUT_SECONDS, broker_uri

EXAMPLES = REPOSITORY / "examples"
EXPECTED = Path(__file__).parent / "expected"
NOT_FOUND = 404


class Examples(unittest.TestCase):
    maxDiff = None

    def test_pika(self) -> None:
        self.check_all(sys.executable, EXAMPLES / "python", ".py")

    def test_amqplib(self) -> None:
        self.check_all("node", EXAMPLES / "javascript", ".js")

    def test_manual(self) -> None:
        manual = (REPOSITORY / "docs" / "queues.md").read_text()
        program = "".join(re.findall(r"```python\n(.*?)```", manual, re.DOTALL))
        self.assertIn("assert", program)
        with broker_uri() as uri:
            command = [sys.executable, "-c", f"URL = {uri!r}\n{program}"]
            subprocess.run(command, check=True, timeout=TIMEOUT_SECONDS)

    def check_all(self, interpreter: str, directory: Path, suffix: str) -> None:
        programs = sorted(directory.glob(f"*{suffix}"))
        patterns = sorted(path.stem for path in EXPECTED.glob("*.txt"))
        self.assertEqual([program.stem for program in programs], patterns)
        with broker_uri() as uri:
            for program in programs:
                with self.subTest(program.name):
                    self.check_output(interpreter, program, uri)
                    self.check_removed(f"example.{program.stem}", uri)

    def check_output(self, interpreter: str, program: Path, uri: str) -> None:
        result = subprocess.run(
            [interpreter, program],
            env={**os.environ, "AMQP_URL": uri},
            capture_output=True,
            text=True,
            timeout=TIMEOUT_SECONDS,
        )
        self.assertEqual(result.returncode, 0, result.stdout + result.stderr)
        self.assertEqual(result.stdout, (EXPECTED / f"{program.stem}.txt").read_text())

    def check_removed(self, name: str, uri: str) -> None:
        with pika.BlockingConnection(pika.URLParameters(uri)) as connection:
            queues, exchanges = connection.channel(), connection.channel()
            for declare in (queues.queue_declare, exchanges.exchange_declare):
                with self.assertRaises(ChannelClosedByBroker, msg=f"{name} remains") as refusal:
                    declare(name, passive=True)
                self.assertEqual(refusal.exception.reply_code, NOT_FOUND)


if __name__ == "__main__":
    unittest.main()
