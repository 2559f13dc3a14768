"""Describes the public surface as plain data."""

import argparse
import inspect
import json
from importlib import import_module

from tests.recipes import CONFIGS

REGISTRIES = ("mmseg.registry", "mmpretrain.registry")


def public_names(page):
    """The tables of docs/api.md, as {module or registry: names}."""
    names = {}
    for line in page.splitlines():
        cells = [cell.split("`")[1::2] for cell in line.split("|")[1:3]]
        if cells and cells[0] and (cells[0][0].isupper() or cells[0][0].startswith("oacbm_mm.")):
            names.setdefault(cells[0][0], []).extend(cells[1])
    return names


def find(owner, name):
    if not owner.isupper():
        return getattr(import_module(owner), name)
    mmseg, mmpretrain = (getattr(import_module(one), owner).get(name) for one in REGISTRIES)
    assert mmseg is mmpretrain is not None, name
    return mmseg


def arguments(function):
    """{name: [position, default]}. A keyword-only argument has no position."""
    listed = {}
    for position, one in enumerate(inspect.signature(function).parameters.values()):
        if one.kind not in (one.VAR_KEYWORD, one.VAR_POSITIONAL):
            default = "required" if one.default is one.empty else repr(one.default)
            listed[one.name] = [None if one.kind is one.KEYWORD_ONLY else position, default]
    return listed


def constructor(cls):
    """The arguments of a class, and those that it hands on to its bases by keyword."""
    listed = None
    for base in cls.__mro__[:-1]:
        if "__init__" in vars(base):
            own = arguments(base.__init__)
            inherited = {name: [None, default] for name, (_, default) in own.items()}
            listed = own if listed is None else inherited | listed
            if inspect.getfullargspec(base.__init__).varkw is None:
                break
    return listed or {}


def describe(owner, name):
    found = find(owner, name)
    if not inspect.isclass(found):
        return {"arguments": arguments(found)}
    if issubclass(found, Exception):
        return {"bases": dict.fromkeys(base.__name__ for base in found.__mro__)}
    if issubclass(found, tuple):
        return {"arguments": arguments(found)}
    if owner.isupper():
        return {"arguments": constructor(found)}
    members = {
        key: arguments(value) if inspect.isfunction(value) else {}
        for key, value in inspect.getmembers(found)
        if not key.startswith("_") or (key == "__call__" and inspect.isfunction(value))
    }
    return {"arguments": constructor(found), "members": members}


def flags(parser):
    listed = {}
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            listed |= {name: flags(command) for name, command in action.choices.items()}
            continue
        about = dict(nargs=action.nargs, default=repr(action.default), required=action.required)
        about["choices"] = dict.fromkeys(action.choices or ())
        listed |= dict.fromkeys(action.option_strings or [f"<{action.dest}>"], about)
    return listed


def commands(names):
    parsers = {name: argparse.ArgumentParser() for name in names}
    for name, parser in parsers.items():
        import_module(f"oacbm_mm.cli.{name}").add_arguments(parser)
    return {name: flags(parser) for name, parser in parsers.items()}


def config(name):
    from oacbm_mm.apis.runs import load_config

    return json.loads(json.dumps(load_config(CONFIGS / name).to_dict()))
