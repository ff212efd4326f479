"""Runs side by side. A lane is a process with API servers of its own, since Nodes have no namespace."""

import asyncio
import atexit
import gc
import multiprocessing
import os
import tempfile
from concurrent.futures import ProcessPoolExecutor, as_completed
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

from caph.sandbox.processes import die_with_parent
from tests.chaos import runs
from tests.harness.stage import WARM, Stage


@contextmanager
def open_lanes(count):
    """Gives a function that runs cases, and yields their outcomes as they end."""
    with tempfile.TemporaryDirectory(prefix="caph-chaos-") as folder:
        pool = ProcessPoolExecutor(count, multiprocessing.get_context("spawn"), die_with_parent)
        try:
            yield partial(_run_all, pool, folder)
        finally:
            pool.shutdown(cancel_futures=True)


def _run_all(pool, folder, cases):
    for future in as_completed([pool.submit(_run, folder, case) for case in cases]):
        yield future.result()


def _run(folder, case):
    runner, stage = _lane(folder)
    return runner.run(runs.run(stage, case))


@cache
def _lane(folder):
    tempfile.tempdir = tempfile.mkdtemp(dir=folder)
    os.environ.setdefault("GOGC", "500")  # For etcd and the API servers: more memory for less CPU.
    runner, stage = asyncio.Runner(), Stage(Path(tempfile.tempdir), WARM)
    runner.run(stage.__aenter__())
    atexit.register(lambda: runner.run(stage.__aexit__()))
    gc.freeze()
    return runner, stage
