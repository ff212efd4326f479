"""What the generated pages of the manual share."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = [header, ("---",) * len(header), *rows]
    return "\n".join(" ".join(f"| {' | '.join(map(_cell, cells))} |".split()) for cells in lines)


def _cell(text: str) -> str:
    return text.replace("|", r"\|")
