"""Times the planner's best plans for each problem of some problem files, and adds them to `sweep.txt`.

usage: sweep.py ANYGEMM PLANS FILE.csv...

The cost model is fitted to that file, and `src/planner/cost/fit/mod.rs` describes it. A plan that was timed before and is
not now keeps its time, scaled as the plans that were timed twice. So the model does not forget why it dropped a plan.
"""

import csv
import io
import statistics
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

Row = dict[str, str]
Timings = dict[str, float]  # The microseconds of each plan.
SWEEP = Path(__file__).with_name("sweep.txt")
NATURAL_OUTPUT = {"e4m3": "bf16", "i8": "i32", "tf32": "f32", "tf32x3": "f32", "ci8": "ci32"}
FLAGS = {"op": "--op", "input": "--input-type", "output": "--output-type", "batch": "--batch", "layout": "--layout"}


def completed(problem: Row) -> Row:
    return {"op": "plain", "output": NATURAL_OUTPUT.get(problem["input"], problem["input"])} | problem


def title(problem: Row) -> str:
    return "{op} {input} {output} {m} {n} {k} {batch} {layout}".format(**problem)


def profile(anygemm: str, plans: str, problem: Row) -> Timings:
    flags = [f"{flag}={problem[column]}" for column, flag in FLAGS.items()]
    command = [anygemm, "profile", "{m}x{n}x{k}".format(**problem), *flags, "--top", plans, "--format", "csv"]
    output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    rows = csv.DictReader(io.StringIO(output))
    return {",".join(sorted(row["plan"].split(","))): float(row["us"]) for row in rows if row["us"]}


def merged(old: Timings, new: Timings) -> Timings:
    scale = statistics.median([new[plan] / old[plan] for plan in old.keys() & new.keys()] or [1.0])
    return {plan: scale * time for plan, time in old.items()} | new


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
    if len(sys.argv) < 4:
        sys.exit(__doc__)
    anygemm, plans, *names = sys.argv[1:]
    sweep = read()
    for name in names:
        with open(name, newline="") as file:
            for problem in map(completed, csv.DictReader(file)):
                sweep[title(problem)] = merged(sweep.get(title(problem), {}), profile(anygemm, plans, problem))
                SWEEP.write_text("".join(lines(sweep)))


if __name__ == "__main__":
    main()
