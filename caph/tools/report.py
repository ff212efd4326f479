"""Findings, and the text and exit status that they add up to."""

import contextlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from enum import StrEnum

from caph.api.base import Json, Resource
from caph.errors import Waiting
from caph.hetzner.errors import HetznerError


class Level(StrEnum):
    ERROR = "error"
    NO_ANSWER = "no answer"
    WARNING = "warning"
    WRITE = "write"
    NOTE = "note"
    UNCHECKED = "not checked"


@dataclass(frozen=True)
class Finding:
    level: Level
    subject: str
    reason: str
    message: str


class Caution(Waiting):
    """It can work, but probably not as intended."""


class Unchecked(Waiting):
    """What a check needs is not at hand."""


class Report:
    def __init__(self) -> None:
        self._findings: dict[object, Finding] = {}

    def add(self, level: Level, subject: Resource | Json | str, reason: str, message: str) -> None:
        """One missing thing stops many checks, and is reported once."""
        finding = Finding(level, title(subject), reason, message)
        once = {Level.UNCHECKED: message, Level.NO_ANSWER: reason}
        self._findings.setdefault(once.get(level, finding), finding)

    @contextlib.contextmanager
    def about(self, subject: Resource | Json | str) -> Iterator[None]:
        """Turns the obstacle that the block raises into a finding."""
        try:
            yield
        except Waiting as obstacle:
            # These only say that something else comes first.
            if not obstacle.reason.startswith("WaitingFor"):
                self.add(_level(obstacle), subject, obstacle.reason, obstacle.message)

    @property
    def findings(self) -> list[Finding]:
        return sorted(self._findings.values(), key=lambda finding: list(Level).index(finding.level))

    @property
    def exit_status(self) -> int:
        levels = {finding.level for finding in self.findings}
        return 1 if Level.ERROR in levels else 2 if Level.NO_ANSWER in levels else 0

    def to_json(self) -> Json:
        return {"passed": not self.exit_status, "findings": [asdict(finding) for finding in self.findings]}

    def __str__(self) -> str:
        lines = [f"{f.level}: {f.subject}: {f.message}" for f in self.findings]
        counts = Counter(finding.level for finding in self.findings)
        verdict = ("Passed", "Failed", "Incomplete")[self.exit_status]
        summary = f"{verdict}. Errors: {counts[Level.ERROR]}, warnings: {counts[Level.WARNING]}."
        return "\n".join([*lines, summary])


def title(subject: Resource | Json | str) -> str:
    if isinstance(subject, Resource):
        return f"{type(subject).__name__} {subject.namespace}/{subject.name}"
    if isinstance(subject, dict):
        return f"{subject['kind']} {subject['metadata']['namespace']}/{subject['metadata']['name']}"
    return subject


def _level(obstacle: Waiting) -> Level:
    if isinstance(obstacle, Caution):
        return Level.WARNING
    if isinstance(obstacle, Unchecked):
        return Level.UNCHECKED
    return Level.NO_ANSWER if isinstance(obstacle, HetznerError) and obstacle.passing else Level.ERROR
