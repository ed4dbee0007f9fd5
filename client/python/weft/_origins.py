"""What a program calls its unnamed arrays, for errors."""

import dis
import os
import re
import sys
import weakref
from types import CodeType
from typing import Any, NamedTuple

_STORES = ("STORE_FAST", "STORE_NAME", "STORE_GLOBAL", "STORE_DEREF")


class _Origin(NamedTuple):
    """The call in the user's code that made an array."""

    name: str  # What the daemon calls the array.
    code: CodeType
    offset: int
    line: int

    def describe(self) -> str:
        """The variable that took the call's result, or else the call's place."""
        above = 0  # How many values lie on top of the result, on the interpreter's stack.
        for each in dis.get_instructions(self.code):
            if each.offset <= self.offset:
                continue
            if each.opname == "SWAP" and each.arg:
                above = {0: each.arg - 1, each.arg - 1: 0}.get(above, above)
            elif each.opname in _STORES and above == 0:
                return str(each.argval)
            else:
                above += dis.stack_effect(each.opcode, each.arg)
                if above < (each.opname not in _STORES) or "JUMP" in each.opname:
                    break
        return f"{self.name} (made at {os.path.basename(self.code.co_filename)}:{self.line})"


# The frame's variables aren't read, since that would keep their values alive.
_origins: weakref.WeakKeyDictionary[object, _Origin] = weakref.WeakKeyDictionary()


def note_origin(array: Any) -> None:
    frame: Any = sys._getframe(1)
    while frame.f_back and frame.f_globals.get("__package__") == __package__:
        frame = frame.f_back
    _origins[array] = _Origin(array.name, frame.f_code, frame.f_lasti, frame.f_lineno)


def with_own_names(text: str) -> str:
    """Replaces each "array23" and "#23", unless two daemons have an array of that number."""

    def own_name(match: re.Match[str]) -> str:
        origins = (_origins.get(array()) for array in _origins.keyrefs() if array() is not None)
        found = [origin for origin in origins if origin and origin.name == f"array{match[1]}"]
        return found[0].describe() if len(found) == 1 else match[0]

    return re.sub(r"(?:\barray|(?<![\w&])#)(\d+)\b(?! \(made at)", own_name, text)
