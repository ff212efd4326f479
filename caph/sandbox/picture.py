"""A picture of a terminal."""

import io
import re
from collections.abc import Iterable

from rich.console import Console, RenderableType

COLUMNS = 84


def svg(title: str, screen: Iterable[RenderableType]) -> str:
    """An SVG that loads nothing from elsewhere."""
    console = Console(file=io.StringIO(), width=COLUMNS, record=True)
    console.print(*screen, "", sep="\n")
    picture = console.export_svg(title=title, unique_id="terminal")
    return re.sub(r"(?s)\s*(@font-face {.*?}|<!--.*?-->)", "", picture)
