"""`caph takeover`: clears the way for our provider, once Go CAPH is stopped."""

import argparse

from caph.cli import oneshot
from caph.tools.takeover.switch import switch


def add_arguments(parser: argparse.ArgumentParser) -> None:
    oneshot.add_kubeconfig(parser)


def main(arguments: argparse.Namespace) -> int:
    next_step = "The Deployment and webhooks are gone, and the CRDs are ours. Install caph: it does the rest."
    return oneshot.change(arguments.kubeconfig, switch, next_step)
