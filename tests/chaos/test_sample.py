"""A few runs of the fault sweep. `make chaos` makes them all."""

import os

from tests.chaos import runs

SEED = os.environ.get("CHAOS_SEED", "1")


async def test_a_fault_at_a_sampled_step_of_each_api_breaks_no_invariant(stage):
    clean = await runs.run(stage)
    assert clean.violations == []
    for api in ("cloud", "robot", "ssh"):
        # Whether a read happens can depend on timing.
        steps = [step for step in clean.steps if step.api == api and not step.name.startswith("GET")]
        outcome = await runs.run(stage, runs.cases(steps, SEED)[0])
        print(outcome.log)
        assert (outcome.fired, outcome.violations) == (True, []), str(outcome.case)
