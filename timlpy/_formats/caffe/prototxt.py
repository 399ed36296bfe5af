"""Reading a .prototxt: a quick look at its outline, then protobuf's own text parser."""

from __future__ import annotations

import itertools
import re
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from timlpy._formats import limits
from timlpy._formats.caffe import schema
from timlpy._formats.messages import plain
from timlpy._support.extras import require
from timlpy.errors import FormatError

_ESCAPES = f"{{0,{limits.MAX_TOKEN_CHARACTERS}}}"  # bounded, as the matcher keeps memory for each
_STRINGS = (rf"{quote}[^{quote}\\\n]*(?:\\.[^{quote}\\\n]*){_ESCAPES}{quote}?" for quote in "\"'")
_TOKEN = re.compile("|".join(["#.*", *_STRINGS, r"[\w.+-]+", r"\S"]))
_OLD_TYPE = re.compile(r"[A-Za-z]\w{0,63}", re.ASCII)
_SOLVER_FIELDS = {"net", "train_net", "test_net", "net_param", "base_lr", "lr_policy", "max_iter"}
WHOLE_FILE = -1


@dataclass
class Outline:
    """The fields that protobuf's parser will skip without a word, by the position of their layer."""

    unknown: dict[int, list[str]] = field(default_factory=lambda: defaultdict(list))
    hints: set[str] = field(default_factory=set)
    old_types: set[str] = field(default_factory=set)


def read(path: str) -> tuple[Any, Outline]:
    """The network message of a .prototxt file, and what was left out of it."""
    limits.checked_size(path, limits.MAX_TEXT_BYTES, "a Caffe .prototxt")
    with open(path, encoding="utf-8-sig", errors="replace") as file:  # comments come in any encoding
        text = file.read()
    if "\0" in text:
        raise FormatError(f"{path}: found binary data or UTF-16; expected a Caffe .prototxt in UTF-8 text")
    matches = list(itertools.islice(_TOKEN.finditer(text), limits.MAX_TEXT_TOKENS + 1))
    if len(matches) > limits.MAX_TEXT_TOKENS:
        raise FormatError(f"{path}: the text is past the limit of {limits.MAX_TEXT_TOKENS:,} words and signs")
    matches = [match for match in matches if text[match.start()] != "#"]
    tokens = [match[0] for match in matches]
    if len(longest := max(tokens, key=len, default="")) > limits.MAX_TOKEN_CHARACTERS:
        raise FormatError(
            f"{path}: {plain(longest, 40)} is past the limit of {limits.MAX_TOKEN_CHARACTERS:,} characters"
        )
    outline = _outline(path, tokens)
    _refuse_other_files(path, outline)

    text_format = require("google.protobuf.text_format", "caffe")
    net = schema.net_class(frozenset(outline.old_types))()
    try:  # a token a line: the parser copies the current line at each trial, which is slow on long ones
        text_format.ParseLines(tokens, net, allow_unknown_field=True)
    except (text_format.ParseError, ValueError) as error:
        place = re.match(r"(\d+):\d+ : (?:'.*?': )?", str(error))
        token = matches[min(int(place[1]), len(matches)) - 1] if place else matches[-1]
        line = text.count("\n", 0, token.start()) + 1
        reason = plain(str(error)[place.end() if place else 0 :], 200)
        raise FormatError(f"{path}, line {line}, near '{plain(token[0])}': {reason}") from None
    if net.layer and net.layers:
        raise FormatError(f"{path}: it mixes 'layer' with the older 'layers'; expected one or the other")
    return net, outline


def _outline(path: str, tokens: list[str]) -> Outline:
    outline = Outline()
    parents: list[tuple[str, str]] = []  # the message type and the field name outside each open brace
    message, name, position = "Net", "", WHOLE_FILE  # the message type is "" inside a skipped field
    for before, token, after in zip(["", *tokens], tokens, [*tokens[1:], ""], strict=False):
        opens = token in ("{", "<")
        if token == ":" or (opens and before not in (":", "[", ",")):
            name = before
            if message == "OldLayer" and name == "type" and _OLD_TYPE.fullmatch(after):
                outline.old_types.add(after)
            elif not message or name in schema.field_types(message) or name in schema.WITHOUT_EFFECT:
                pass
            elif message in ("Filler", "WeightFiller"):
                outline.hints.add(parents[-1][1] if message == "WeightFiller" else "filler")
            elif name in schema.TRAINING_HINTS:
                outline.hints.add(name)
            else:
                in_layer = parents and parents[0][1] in ("layer", "layers")
                dotted = ".".join([outer for _, outer in parents[1 if in_layer else 0 :]] + [name])
                outline.unknown[position if in_layer else WHOLE_FILE].append(dotted)
        if opens:
            if len(parents) == limits.MAX_NESTING:
                raise FormatError(f"{path}: its braces nest deeper than the limit of {limits.MAX_NESTING}")
            parents.append((message, name))
            message = schema.field_types(message).get(name, "")
            position += message in ("Layer", "OldLayer")
        elif token in ("}", ">") and parents:
            message, name = parents.pop()
    if parents:
        raise FormatError(f"{path}: the text ends inside '{plain(parents[0][1])}'; expected a closing brace")
    return outline


def _refuse_other_files(path: str, outline: Outline) -> None:
    if _SOLVER_FIELDS.intersection(outline.unknown[WHOLE_FILE]):
        raise FormatError(
            f"{path}: this is a Caffe solver file, which holds training settings; "
            "expected a network, such as the file that its 'net' field names"
        )
    if any("layer" in names for names in outline.unknown.values()):
        raise FormatError(
            f"{path}: this is Caffe's V0 syntax ('layers {{ layer {{'); expected V1 or later, "
            "which Caffe's upgrade_net_proto_text writes"
        )
