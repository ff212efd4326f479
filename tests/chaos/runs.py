"""One run: a life in a world of its own, with at most one fault."""

import hashlib
import time
from typing import NamedTuple

from tests.chaos.life import SPEED, Life
from tests.chaos.saboteur import Case, Saboteur, Step
from tests.harness import World

# A step can be missing from a life, as when two readers happen to share one listing.
TRIES = 6


class Outcome(NamedTuple):
    case: Case | None
    fired: bool
    violations: list[str]
    steps: list[Step]
    seconds: float
    log: str


async def run(stage, case=None):
    """Live until the fault has fired or something is wrong, a few times at most."""
    for _ in range(TRIES):
        outcome = await _live(stage, case)
        if not case or outcome.fired or outcome.violations:
            break
    return outcome


async def _live(stage, case):
    started = time.monotonic()
    async with World(stage, speed=SPEED) as world, Life(world) as life:
        saboteur = Saboteur(life, case)
        violations = await life.live()
        log = world.controller.log if violations else ""
    return Outcome(case, saboteur.fired, violations, saboteur.steps, time.monotonic() - started, log)


def cases(steps, seed):
    """Each step in each of its ways, shuffled so that a new step does not reorder the others."""
    found = {Case(step, way) for step in steps for way in step.ways}
    return sorted(found, key=lambda case: hashlib.sha256(f"{seed} {case}".encode()).digest())
