"""Adds what `anygemm sweep --format csv` has timed on a card to `sweep.txt`.

usage: sweep.py CARD TIMINGS.csv...

The cost model is fitted to that file, and `src/planner/cost/fit/mod.rs` describes it. Earlier times are kept, so that the
model does not forget why it dropped a plan. They are scaled as the plans that were timed twice, and those get the mean.
"""

import csv
import statistics
import sys
from collections.abc import Iterator
from pathlib import Path

Timings = dict[str, float]  # The microseconds of each plan.
SWEEP = Path(__file__).with_name("sweep.txt")


def timed(card: str, name: str) -> dict[str, Timings]:
    sweep: dict[str, Timings] = {}
    with open(name, newline="") as file:
        for row in csv.DictReader(file):
            title = "{} {op} {input} {output} {m} {n} {k} {batch} {layout}".format(card, **row)
            if "=" in row["plan"]:  # The others are a peer's.
                sweep.setdefault(title, {})[",".join(sorted(row["plan"].split(",")))] = float(row["us"])
    return sweep


def merged(old: Timings, new: Timings) -> Timings:
    scale = statistics.median([new[plan] / old[plan] for plan in old.keys() & new.keys()] or [1.0])
    scaled = {plan: scale * time for plan, time in old.items()}
    return scaled | {plan: (time + scaled.get(plan, time)) / 2 for plan, time in new.items()}


def read() -> dict[str, Timings]:
    sweep: dict[str, Timings] = {}
    timings: Timings = {}
    fields: dict[str, str] = {}
    for line in SWEEP.read_text().splitlines():
        if line.startswith(" "):
            time, changes = line.split()
            fields |= {field.split("=")[0]: field for field in changes.split(",")}
            timings[",".join(sorted(fields.values()))] = float(time)
        else:
            timings = sweep.setdefault(line, {})
    return sweep


def lines(sweep: dict[str, Timings]) -> Iterator[str]:
    for problem, timings in sweep.items():
        yield f"{problem}\n"
        before: list[str] = []
        for plan, time in sorted(timings.items()):
            yield f" {time:.4g} {','.join(field for field in plan.split(',') if field not in before)}\n"
            before = plan.split(",")


def main() -> None:
    if len(sys.argv) < 3:
        sys.exit(__doc__)
    card, *names = sys.argv[1:]
    sweep = read()
    for name in names:
        for title, timings in timed(card, name).items():
            sweep[title] = merged(sweep.get(title, {}), timings)
    SWEEP.write_text("".join(lines(sweep)))


if __name__ == "__main__":
    main()
