"""How soon the command line answers."""

import statistics
import sys
import time

from benchmarks.figures import Figure
from caph.sandbox.processes import output_of

TRIES = 9


async def measure(_stage) -> list[Figure]:
    seconds = []
    for _ in range(TRIES):
        began = time.monotonic()
        await output_of(sys.executable, "-m", "caph", "--help")
        seconds.append(time.monotonic() - began)
    return [Figure(f"caph --help, the median of {TRIES}", statistics.median(seconds), "s", 0.3)]
