"""The fault sweep: the life of a cluster, once for each step and each way in which that can fail."""

import argparse
import re
import sys
import time
from collections import Counter
from pathlib import Path

from tests.chaos import runs
from tests.chaos.lanes import open_lanes

CLEAN_LIVES = 3


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
    add = parser.add_argument
    add("only", nargs="?", default="", type=re.compile, help="a regular expression for the runs to make")
    add("--list", action="store_true", help="print the names of the runs, and make none")
    add("--lanes", type=int, default=4, help="lives at the same time (default: %(default)s)")
    add("--part", type=part, default="1/1", help="make only this share of the runs, such as 2/5")
    add("--logs", type=Path, default="out/chaos", help="for the logs of failed runs (default: %(default)s)")
    return parser.parse_args()


def part(text):
    index, count = map(int, text.split("/"))
    if not 1 <= index <= count:
        raise ValueError(text)
    return slice(index - 1, None, count)


def discover(run_all, logs):
    """How many of the clean lives took each step."""
    seen = Counter()
    for outcome in run_all([None] * CLEAN_LIVES):
        if outcome.violations:
            report(outcome, logs)
            sys.exit("The life fails without any fault.")
        seen.update(set(outcome.steps))
    return seen


def report(outcome, logs):
    """Print the verdict on one run, and return it."""
    verdict = "VIOLATED" if outcome.violations else "ok" if outcome.fired else "NOT FIRED"
    name = str(outcome.case or "no fault")
    print(f"{verdict:9} {outcome.seconds:3.0f} s  {name}", flush=True)
    if outcome.violations:
        logs.mkdir(parents=True, exist_ok=True)
        file = logs / (re.sub(r"\W+", "-", name) + ".log")
        file.write_text("\n".join([*outcome.violations, "", *map(str, outcome.steps), "", outcome.log]))
        headlines = [violation.splitlines()[0][:300] for violation in outcome.violations]
        print(*(f"    {line}" for line in [*headlines, f"see {file}"]), sep="\n", flush=True)
    return verdict


def main():
    arguments, started = parse_arguments(), time.monotonic()
    with open_lanes(arguments.lanes) as run_all:
        seen = discover(run_all, arguments.logs)
        cases = [case for case in runs.cases(seen, seed=0) if arguments.only.search(str(case))]
        if not (cases := cases[arguments.part]):
            sys.exit("No run has such a name. --list prints the names.")
        if arguments.list:
            print(*sorted(cases), sep="\n")
            return 0
        verdicts = {outcome.case: report(outcome, arguments.logs) for outcome in run_all(cases)}
    count = Counter(verdicts.values())
    missed = [case for case, verdict in verdicts.items() if verdict == "NOT FIRED"]
    # A step that a clean life went without depends on timing, so it cannot be demanded.
    owed = [case for case in missed if seen[case.step] == CLEAN_LIVES]
    print(
        f"{count['ok'] + count['VIOLATED']} runs over {len({case.step for case in cases})} steps"
        f" in {(time.monotonic() - started) / 60:.1f} minutes: {count['VIOLATED']} with violations."
        f" {len(missed)} more never met their step, {len(owed)} of them a step of every clean life."
    )
    return 1 if count["VIOLATED"] or owed or not count["ok"] else 0


if __name__ == "__main__":
    sys.exit(main())
