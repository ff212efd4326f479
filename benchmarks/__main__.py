"""Runs the benchmarks that are named, or all, and exits with 1 if a figure misses its goal."""

import argparse
import asyncio
import sys
import tempfile
from pathlib import Path

from benchmarks import hosts, machines, nodes, plot, scale, services, startup
from benchmarks.figures import Figure
from benchmarks.provider import use_crds
from tests.harness import Stage

FEATURES = {"machines": machines, "nodes": nodes, "services": services, "hosts": hosts, "startup": startup}
NAMES = [*FEATURES, "scale"]


def show(name: str, figures: list[Figure]) -> None:
    print(f"\n| {name} | Measured | Goal, at most | Go |\n|---|---|---|---|")
    for figure in figures:
        cells = [
            "" if value is None else f"{round(value, 2):g} {figure.unit}".strip()
            for value in (figure.value, figure.goal, figure.go)
        ]
        print(
            f"| {figure.name} | {cells[0]}{' MISSED' * figure.missed} | {cells[1]} | {cells[2]} |", flush=True
        )


async def measure(stage: Stage, name: str, arguments: argparse.Namespace) -> list[Figure]:
    if name in FEATURES:
        return await FEATURES[name].measure(stage)
    if arguments.crds:
        await use_crds(stage, arguments.crds)
    runs = [await scale.run(stage, *size, arguments.command) for size in arguments.size or scale.SIZES]
    if arguments.plot:
        plot.draw(runs, arguments.plot)
    return scale.figures(runs)


async def run(names: list[str], arguments: argparse.Namespace) -> int:
    missed = False
    with tempfile.TemporaryDirectory(prefix="caph-bench-") as folder:
        async with Stage(Path(folder)) as stage:
            for name in names:
                figures = await measure(stage, name, arguments)
                show(name, figures)
                missed |= any(figure.missed for figure in figures)
    return int(missed)


def size(text: str) -> tuple[int, int]:
    clusters, _, count = text.rpartition("x")
    if not 0 < int(clusters or 1) <= int(count) <= scale.MOST_MACHINES:
        raise ValueError
    return int(clusters or 1), int(count)


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join(NAMES))
    add = parser.add_argument_group("options of scale").add_argument
    add("--size", type=size, action="append", help="such as 500, or 100x1000 for 100 clusters; repeatable")
    add("--command", help="another provider's command line, to run in place of caph")
    add("--crds", type=Path, metavar="FILE", help="a manifest with that provider's CRDs")
    add("--plot", type=Path, metavar="FILE", help="draw the runs into this SVG file")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(NAMES):
        parser.error(f"no such benchmark: {', '.join(unknown)}")
    if (arguments.command or arguments.crds) and arguments.names != ["scale"]:
        parser.error("only the benchmark scale can run another provider")
    return asyncio.run(run(arguments.names or NAMES, arguments))


if __name__ == "__main__":
    sys.exit(main())
