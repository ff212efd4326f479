"""`caph demo`: build, scale and delete a cluster in the sandbox."""

import argparse
from functools import partial
from pathlib import Path

from caph.cli.sandbox import FAILED, add_folder_argument, console, run_in_sandbox
from caph.sandbox import picture
from caph.sandbox.demo import Demo
from caph.sandbox.sandbox import Sandbox
from caph.sandbox.view import View


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_folder_argument(parser)
    parser.add_argument(
        "--cloud-only",
        action="store_true",
        help="leave out the bare-metal worker, which needs user namespaces",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=300,
        metavar="SECONDS",
        help="how long a step may take before it counts as stuck (default: %(default)s)",
    )
    parser.add_argument(
        "--picture", type=_file_to_write, metavar="FILE", help="save the final screen as an SVG picture"
    )


def main(arguments: argparse.Namespace) -> int:
    return run_in_sandbox(arguments.folder, not arguments.cloud_only, partial(_demonstrate, arguments))


async def _demonstrate(arguments: argparse.Namespace, sandbox: Sandbox) -> int:
    view = View(console)
    leftovers = await Demo(sandbox, view, not arguments.cloud_only, arguments.timeout).run()
    if arguments.picture:
        arguments.picture.write_text(picture.svg("caph demo", view.screen), encoding="utf-8")
    return FAILED if leftovers else 0


def _file_to_write(text: str) -> Path:
    """Refused now, not after minutes of work."""
    file = Path(text)
    if file.is_dir() or not file.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{file} is not a file name in a folder that exists")
    return file
