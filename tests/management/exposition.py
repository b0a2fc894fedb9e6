"""A strict reader of Prometheus' text format."""

import json
import re

LABEL = r'(\w+)="((?:[^"\\\n]|\\[\\"n])*)"'
SAMPLE = re.compile(rf"(?P<name>\w+)(?:\{{(?P<labels>(?:{LABEL},?)*)\}})? (?P<value>\S+)")


class Metrics:
    def __init__(self, text: str) -> None:
        self.types: dict[str, str] = {}
        self.samples: dict[str, list[tuple[dict[str, str], float]]] = {}
        series = set()
        for line in filter(None, text.split("\n")):
            if line.startswith("# TYPE "):
                name, kind = line.split()[2:]
                self.types[name] = kind
            elif not line.startswith("#"):
                sample = SAMPLE.fullmatch(line)
                assert sample, f"not a sample: {line!r}"
                assert sample.group("name", "labels") not in series, f"repeated: {line!r}"
                series.add(sample.group("name", "labels"))
                pairs = re.findall(LABEL, sample["labels"] or "")
                labels = {key: json.loads(f'"{text}"', strict=False) for key, text in pairs}
                self.samples.setdefault(sample["name"], []).append((labels, float(sample["value"])))

    def sum(self, name: str, **labels: str) -> float:
        samples = self.samples.get(f"rabbitmq_{name}", [])
        return sum(value for own, value in samples if labels.items() <= own.items())
