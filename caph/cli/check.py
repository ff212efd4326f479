"""`caph check`: finds what would fail, in manifests or in a takeover."""

import argparse
import json

from caph.cli import oneshot
from caph.errors import Waiting
from caph.tools import inventory
from caph.tools.check.files import check_files
from caph.tools.takeover.preview import preview


def add_arguments(parser: argparse.ArgumentParser) -> None:
    subject = parser.add_mutually_exclusive_group(required=True)
    subject.add_argument(
        "-f", "--filename", nargs="+", action="extend", metavar="FILE", help="manifests; - is standard input"
    )
    subject.add_argument("--takeover", action="store_true", help="preview the switch from Syself's provider")
    oneshot.add_kubeconfig(parser)
    parser.add_argument(
        "-n", "--namespace", default="default", help="for objects in the files that name none"
    )
    parser.add_argument("--offline", action="store_true", help="with -f: ask neither Hetzner nor the cluster")
    parser.add_argument("-o", "--output", choices=["text", "json"], default="text", help="default: text")


def main(arguments: argparse.Namespace) -> int:
    return oneshot.run(_check(arguments))


async def _check(arguments: argparse.Namespace) -> int:
    if not arguments.takeover:
        report = await check_files(
            arguments.filename, arguments.namespace, arguments.kubeconfig, arguments.offline
        )
    elif arguments.offline:
        raise Waiting("FlagsConflict", "--takeover needs the cluster and Hetzner. Leave --offline out.")
    else:
        async with inventory.connect(arguments.kubeconfig) as kube:
            report = await preview(kube)
    print(json.dumps(report.to_json(), indent=2) if arguments.output == "json" else report)
    return report.exit_status
