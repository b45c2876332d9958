"""Shapes from HLO text."""

import ctypes
from typing import NamedTuple

from rawbuf._native.error import invalid, type_name
from rawbuf._native.handles import Owned
from rawbuf._native.library import api, check, create_owned, filled
from rawbuf._native.table import ShapeInfo


class HloSignature(NamedTuple):
    """The inputs and the result of a computation or an instruction, as XLA shape text."""

    inputs: list[str]
    result: str


def hlo_signature(text: str | bytes, name: str | None = None) -> HloSignature:
    """Reads shapes from `lowered.as_text(dialect="hlo")` or `compiled.as_text()`.

    It gives the parameters and result of the entry computation or of the computation called `name`,
    or the operands and result of the instruction called `name`. Where a name is used twice,
    "computation/instruction" and "computation/" say which is meant.

    The text may also be one instruction alone. Where that does not give its operands' shapes, add
    the lines that define them, and give its name.

    Only compiled text has the layouts that a kernel gets, and the shapes of one shard. JAX may drop
    unused arguments, and pass large constants as extra parameters before the others.
    """
    if not isinstance(text, str | bytes):
        raise invalid(
            f"HLO text is a str, not a {type_name(text)}; "
            'pass lowered.as_text(dialect="hlo") or lowered.compile().as_text()'
        )
    if name is not None and (not isinstance(name, str) or "\0" in name):
        raise invalid(f'a name in HLO text is a str, such as "fusion.1", not {name!r}')
    data = text.encode(errors="replace") if isinstance(text, str) else text
    wanted = None if name is None else name.encode(errors="replace")
    inputs, result = (Owned(ctypes.c_void_p(), api.shape_destroy) for _ in range(2))
    places = ctypes.byref(inputs._as_parameter_), ctypes.byref(result._as_parameter_)
    check(api.hlo_signature(data, len(data), wanted, *places))
    count = filled(ShapeInfo, api.shape_describe, inputs).member_count
    members = [create_owned(api.shape_destroy, api.shape_member, inputs, n) for n in range(count)]
    *texts, last = [api.shape_text(it).decode() for it in (*members, result)]
    return HloSignature(texts, last)
