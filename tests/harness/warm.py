"""Imported by the process that controllers are forked from, to do once what each would do on first use."""

import gc

from pydantic import BaseModel

import caph.cli.run  # noqa: F401 (it imports every model)
from caph.rescue.shell import _templates


def _build(model):
    for each in model.__subclasses__():
        if each.__module__.startswith("caph."):
            each.model_rebuild(raise_errors=False)
        _build(each)


_build(BaseModel)
for name in _templates.list_templates():
    _templates.get_template(name)
# Or each fork's collector would visit, and so copy, all that is loaded by now.
gc.freeze()
