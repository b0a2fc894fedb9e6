"""Times an import, a list of queues and a scrape on any broker that has the management API.

    python3 xtask/management.py HTTP_ADDRESS PROMETHEUS_ADDRESS [AMQP_URI LEVERET_BINARY]

It makes the virtual host `timed`, as guest. With the last two arguments it also measures what a
scrape every second costs in messages.
"""

import base64
import json
import statistics
import subprocess
import sys
import threading
import time
import urllib.request

QUEUES, BINDINGS_EACH, RUNS = 10_000, 10, 5
LOGIN = {"authorization": f"Basic {base64.b64encode(b'guest:guest').decode()}"}


def timed(url: str, method: str = "GET", body: bytes | None = None) -> tuple[float, bytes]:
    headers = LOGIN | {"content-type": "application/json"}
    start = time.perf_counter()
    with urllib.request.urlopen(urllib.request.Request(url, body, headers, method=method)) as reply:
        content: bytes = reply.read()
    return time.perf_counter() - start, content


def definitions() -> bytes:
    common = {"durable": True, "auto_delete": False, "arguments": {}}
    names = [f"queue-{index}" for index in range(QUEUES)]
    binding = {"source": "events", "destination_type": "queue", "arguments": {}}
    bindings = [
        binding | {"destination": name, "routing_key": f"{name}.{index}.*"}
        for name in names
        for index in range(BINDINGS_EACH)
    ]
    queues = [common | {"name": name} for name in names]
    exchanges = [common | {"name": "events", "type": "topic", "internal": False}]
    return json.dumps({"queues": queues, "exchanges": exchanges, "bindings": bindings}).encode()


def message_rate(uri: str, binary: str, scraped: str | None) -> float:
    done = threading.Event()

    def scrape_every_second(url: str) -> None:
        while not done.wait(max(0, 1 - timed(url)[0])):
            pass

    if scraped:
        threading.Thread(target=scrape_every_second, args=[scraped]).start()
    command = [binary, "bench", "--json", "--quiet", "--duration", "4", uri]
    report = json.loads(subprocess.run(command, capture_output=True, check=True).stdout)
    done.set()
    return float(report["rate"])


def main(http: str, prometheus: str, *load: str) -> None:
    api, scrape = f"http://{http}/api", f"http://{prometheus}/metrics/per-object"
    timed(f"{api}/vhosts/timed", "PUT", b"{}")
    print(f"import: {timed(f'{api}/definitions/timed', 'POST', definitions())[0]:.3f} s")
    for url in f"{api}/queues", scrape, f"{api}/bindings", f"{api}/definitions", f"{api}/overview":
        runs = [timed(url) for _ in range(RUNS)]
        seconds = statistics.median(seconds for seconds, _ in runs)
        print(f"{url}: {seconds:.3f} s, {len(runs[-1][1]) / 1e6:.1f} MB", flush=True)
    if load:
        uri, binary = load
        pairs = [[message_rate(uri, binary, url) for url in (None, scrape)] for _ in range(RUNS)]
        alone, beside = (statistics.median(rates) for rates in zip(*pairs, strict=True))
        print(f"messages a second: {alone:.0f} alone, {beside:.0f} while scraped")


if __name__ == "__main__":
    main(*sys.argv[1:])
