"""Long work in the rescue system. A job runs detached and at most once, so it outlives our restarts."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Literal

from pydantic import BaseModel

from caph.rescue.system import Rescue

HOME = PurePosixPath("/root/caph")
_PUNCTUATION = "'\"().,:;!"
_PLAIN_WORD = re.compile(r"[A-Z]?[a-z]{1,14}|[A-Z]{1,12}[0-9]?|[0-9]{1,5}[MGT]?|/dev/\w{2,12}|and/or")


@dataclass(frozen=True)
class Job:
    """A script and its input files, which are removed when it ends. It runs in a folder of its own."""

    name: str
    script: str = field(repr=False)
    files: Mapping[str, bytes] = field(default_factory=dict, repr=False)


class Progress(BaseModel):
    """How far a job is. Its log stays on the host, since it may hold secrets."""

    log: str
    state: Literal["new", "running", "succeeded", "failed"]
    cause: str = ""
    quote: str = ""
    result: str = ""
    just_started: bool = False

    def failure(self, *secrets: str) -> str:
        """Why the job failed. A quoted program may repeat any secret, so only its plain words are shown."""
        known = {word for secret in secrets for word in re.findall(r"\w{6,}", secret)}
        words = [
            word if _PLAIN_WORD.fullmatch(bare := word.strip(_PUNCTUATION)) and bare not in known else "***"
            for word in self.quote.split()
        ]
        cause = ": ".join(filter(None, [self.cause or "it ended unexpectedly", " ".join(words)]))
        return f"{cause} (see {self.log} in the rescue system)"


async def progress(rescue: Rescue, name: str) -> Progress:
    facts = await rescue.run("rescue/job-progress.sh", folder=HOME / name)
    return Progress.model_validate({**facts, "log": str(HOME / name / "log")})


async def ensure(rescue: Rescue, job: Job) -> Progress:
    """Start the job unless this boot has seen it before, and say how far it is."""
    found = await progress(rescue, job.name)
    if found.state != "new":
        return found
    files = {**job.files, "script": job.script.encode()}
    for name, content in files.items():
        await rescue.upload(HOME / job.name / name, content)
    await rescue.run("rescue/job-start.sh", folder=HOME / job.name, files=list(files))
    return (await progress(rescue, job.name)).model_copy(update={"just_started": True})
