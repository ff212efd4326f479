"""Reads the objects in a user's YAML or JSON files."""

import codecs
import json
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import yaml

from caph.api.base import Json
from caph.errors import Waiting
from caph.tools.inventory import dig

LARGEST_FILE = 16 << 20
_JOINT = b"\n" + codecs.BOM_UTF8  # Where `cat` has joined files, kubectl takes a byte-order mark.
_HINTS = {
    "\t": "Indent with spaces, not tabs.",
    "\N{NO-BREAK SPACE}": "Replace the no-break space there by a plain one.",
    "```": "Remove Markdown's ``` lines.",
    "${": "Fill in a template with `clusterctl generate` first.",
}
_VARIABLE = re.compile(r"\$\{[A-Z_][A-Z0-9_]*(:?[=-][^}]*)?\}")


class _Loader(yaml.CSafeLoader):
    """libyaml, of which kubectl's parser is a port."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """PyYAML would keep the last of two equal keys, and so lose an object whose `---` is missing."""
        seen = set()
        for key, _ in node.value:
            if (name := str(key.value)) in seen and name != "<<":
                problem = f"the key {name} appears twice. If a new object starts here, put --- before it"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(name)
        return {str(key): value for key, value in super().construct_mapping(node, deep).items()}


for _tag in ("timestamp", "value"):  # Dates and `=` are plain text to Kubernetes.
    _Loader.add_constructor(f"tag:yaml.org,2002:{_tag}", lambda _, node: node.value)


def read(source: str, namespace: str) -> list[Json]:
    """The objects in a file, or for `-` on standard input. Those without a namespace get `namespace`."""
    objects = []
    for number, document in enumerate(_documents(source), 1):
        for body in _items(document):
            _check_identity(body, number)
            body["metadata"]["namespace"] = str(body["metadata"].get("namespace") or namespace)
            objects.append(body)
    return objects


def _documents(source: str) -> list[Any]:
    try:
        with sys.stdin.buffer if source == "-" else Path(source).open("rb") as file:
            data = file.read(LARGEST_FILE + 1)
        if len(data) > LARGEST_FILE:
            raise _unreadable(f"It is larger than {LARGEST_FILE >> 20} MiB. Split it.")
        return [
            document
            for document in yaml.load_all(data.replace(_JOINT, b"\n"), _Loader)
            if document is not None
        ]
    except OSError as error:
        raise _unreadable(f"{error.strerror}.") from None
    except yaml.reader.ReaderError as error:
        message = f"It is not text at position {error.position} ({error.reason}). Save it as UTF-8."
        raise _unreadable(message) from None
    except yaml.MarkedYAMLError as error:
        # Not the whole error, which quotes the line: that may be a secret.
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        nearby = b"\n".join(data.splitlines()[max(line - 2, 0) : line])
        hints = [hint for sign, hint in _HINTS.items() if sign.encode() in nearby]
        raise _unreadable(" ".join([f"It is not YAML at line {line}: {error.problem}.", *hints])) from None


def _items(document: Any) -> Iterator[Any]:
    if dig(document, "kind") == "List" and isinstance(document.get("items"), list):
        yield from document["items"]
    elif dig(document, "kind") != "Kustomization":
        yield document


def _check_identity(body: Any, number: int) -> None:
    fields = {name: dig(body, name) for name in ("apiVersion", "kind", "metadata.name")}
    if missing := [name for name, value in fields.items() if not (value and isinstance(value, str))]:
        raise _unreadable(
            f"Document {number} is no Kubernetes object: it needs {', '.join(missing)}, as text."
        )
    if variable := _VARIABLE.search(json.dumps(list(fields.values()))):
        raise _unreadable(
            f"It is a template, with {variable[0]}. Fill it in with `clusterctl generate` first."
        )


def _unreadable(message: str) -> Waiting:
    return Waiting("FileUnreadable", message)
