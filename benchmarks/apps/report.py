"""Turns the harness's records on stdin into a table, and ends with the suite's line of JSON."""

import json
import statistics
import sys
from collections import defaultdict
from typing import Any

Record = dict[str, Any]


def ratio(record: Record, peer: str) -> float:
    """The median, over the rounds, of the peer's time divided by Khumbu's."""
    seconds = record["seconds"]
    return float(
        statistics.median(theirs / ours for theirs, ours in zip(seconds[peer], seconds["khumbu"], strict=True))
    )


def cases(record: Record) -> dict[str, float]:
    """The cases that a record counts towards. Each case is the lowest of its records."""
    simulated = record["transport"] == "simulated"
    if record["kind"] == "untuned":
        return {"worst_untuned": ratio(record, "hand")}
    if record["kind"] == "job":
        return {"job_simulated" if simulated else "job_shared": ratio(record, "original")}
    measured = ratio(record, "original")
    found = {
        "worst_original": measured,
        "worst_hand": ratio(record, "hand"),
        "worst_printed": min(measured / record["printed"], record["printed"] / measured),
    }
    if simulated:
        found[record["program"] + ("_loops" if record["kind"] == "loops" else "")] = measured
    return found


def row(record: Record) -> str:
    transport = {"shared": "shared memory", "simulated": "SIMULATED link", "tcp": "TCP"}[record["transport"]]
    unit, per_second = ("ms", 1e3) if record["kind"] == "job" else ("µs", 1e6)
    cells = [f"{record['program']:18}{transport:16}{record['kind']:8}"]
    for name, seconds in reversed(record["seconds"].items()):
        against = "" if name == "khumbu" else f" ({ratio(record, name):.3f}×)"
        cells.append(f"{name} {statistics.median(seconds) * per_second:5.0f} {unit}{against}")
    if "printed" in record:
        cells.append(
            f"printed {record['printed']:.3f}× after {record['trials']} trials in {record['tuning_seconds']:.1f} s"
        )
    return "  ".join(cells)


def main() -> None:
    ratios: dict[str, list[float]] = defaultdict(list)
    # The programs print things of their own too.
    for record in (json.loads(line) for line in sys.stdin if line.startswith('{"kind"')):
        print(row(record), flush=True)
        for case, value in cases(record).items():
            ratios[case].append(value)
    print(json.dumps({case: round(min(values), 3) for case, values in sorted(ratios.items())}))


if __name__ == "__main__":
    main()
