"""The public names, arguments and command-line flags as plain data, and what a change to them breaks."""

import argparse
import dataclasses
import importlib
import inspect
import json

import numpy as np

import timlpy as tl

MODULES = ("", ".layers", ".network", ".errors", ".models", ".datasets", ".cli")
_PROTOCOLS = ("__call__", "__contains__", "__getitem__", "__iter__", "__len__", "_repr_html_")
_WIDER = {None: ("?", "+", "*"), "?": ("*",), "+": ("*",)}  # argparse's nargs that take all that these took
_POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


def public_names():
    """Every exported object, by its dotted name."""
    found = {}
    for module in (importlib.import_module(f"timlpy{suffix}") for suffix in MODULES):
        own = [name for name, value in vars(module).items() if _module_of(value) == module.__name__]
        for name in getattr(module, "__all__", own):
            if not name.startswith("_"):
                found[f"{module.__name__}.{name}"] = getattr(module, name)
    return found


def result_classes():
    """The classes that users get from calls, and never import."""
    net = tl.Network([tl.Input((2,)), tl.Linear(2), tl.Softmax()], threads=1)
    x, y = np.zeros((1, 2)), [0]
    return {
        "Evaluation": type(net.evaluate(x, y)),
        "Profile": type(net.profile(x)),
        "CpuInfo": type(tl.cpu_info()),
        "Device": inspect.get_annotations(tl.opencl_devices, eval_str=True)["return"].__args__[0],
    }


def members(cls):
    """The public attributes of a class, without those that it inherits from Python's own."""
    inherited = {name for base in cls.__mro__ if base.__module__ == "builtins" for name in vars(base)}
    fields = [field.name for field in dataclasses.fields(cls)] if dataclasses.is_dataclass(cls) else []
    return sorted(name for name in {*dir(cls), *fields} - inherited if not name.startswith("_"))


def interface():
    """`{name: description}`, as JSON holds it."""
    found, results = {}, result_classes()
    for name, value in (public_names() | results).items():
        is_result = name in results or value is tl.MemoryReport  # only timlpy calls their constructors
        found[name] = {} if is_result else _callable(value)
        if inspect.isclass(value):
            found[name]["bases"] = [base.__name__ for base in value.__mro__[1:] if _is_public(base)]
            found |= {f"{name}.{key}": member for key, member in _members(value).items()}
    return json.loads(json.dumps(found | _command_line(), default=repr))


def breaks(released, current):
    """How programs written against the `released` interface would fail on the `current` one."""
    for name, old in released.items():
        if (new := current.get(name)) is None:
            yield f"{name} is gone"
            continue
        if "arguments" in old:
            yield from (f"{name}: {fault}" for fault in _call_breaks(old["arguments"], new.get("arguments")))
        if old.get("attribute") and not new.get("attribute"):
            yield f"{name} is no longer an attribute"
        if old.get("assignable") and new.get("assignable") is False:
            yield f"{name} can no longer be assigned"
        for key in "bases", "choices":
            if new.get(key) is not None and (lost := set(old.get(key) or ()) - set(new[key])):
                yield f"{name} lost the {key} {sorted(lost)}"
        if "values" in old and new["values"] not in (old["values"], *_WIDER.get(old["values"], ())):
            yield f"{name} takes another number of values"
        if new.get("choices") and not old.get("choices"):
            yield f"{name} takes fewer values"
        if demanded := set(new.get("required", ())) - set(old.get("required", ())):
            yield f"{name} now requires {sorted(demanded)}"


def _call_breaks(old, new):
    if new is None:
        yield "it can no longer be called"
        return
    for place, (name, was) in enumerate(old.items()):
        now = new.get(name)
        if now is None:
            yield f"the argument {name} is gone"
        elif now["kind"] not in (was["kind"], "POSITIONAL_OR_KEYWORD"):
            yield f"{name} is now {now['kind']}"
        elif was["kind"] in _POSITIONAL and list(new).index(name) != place:
            yield f"{name} has moved"
        elif "default" in was and now.get("default", ...) != was["default"]:
            yield f"the default of {name} is no longer {was['default']!r}"
    for name in new.keys() - old.keys():
        if "default" not in new[name] and not new[name]["kind"].startswith("VAR_"):
            yield f"the new argument {name} is required"


def _module_of(value):
    return getattr(value, "__module__", None)


def _is_public(base):
    return base.__module__ == "builtins" or any(base is value for value in public_names().values())


def _callable(value):
    try:
        slots = inspect.signature(value).parameters
    except (TypeError, ValueError):  # a module, or a class with Python's own constructor
        return {}
    return {
        "arguments": {
            name: {"kind": slot.kind.name} | ({} if slot.default is slot.empty else {"default": slot.default})
            for name, slot in slots.items()
            if name != "self"
        }
    }


def _members(cls):
    found = {name: {} for name in _PROTOCOLS if name in dir(cls)}
    for name in members(cls):
        member = getattr(cls, name, None)
        found[name] = _callable(member) if callable(member) else {"attribute": True}
        if isinstance(member, property):
            found[name]["assignable"] = member.fset is not None
    return found


def _command_line():
    """An entry for each command, each flag, and each positional argument by its place."""
    from timlpy.cli._parser import build_parser

    found, parsers = {}, [build_parser()]
    for parser in parsers:
        places, required = 0, []
        for action in parser._actions:
            if isinstance(action, argparse._SubParsersAction):
                parsers += action.choices.values()
                continue
            places += not action.option_strings
            names = action.option_strings or [f"argument {places}"]
            required += names * action.required
            choices = action.choices and list(action.choices)
            found |= {f"{parser.prog} {name}": {"values": action.nargs, "choices": choices} for name in names}
        found[parser.prog] = {"required": required}
    return found
