"""Wraps XLA FFI handlers so that they run on guarded copies."""

import ctypes
from collections.abc import Iterable, Mapping
from ctypes import byref, sizeof
from typing import Any, NamedTuple

from rawbuf._arguments.integers import int64
from rawbuf._arguments.text import name_bytes
from rawbuf._kernels import pure_calls
from rawbuf._kernels.targets import Handler, address_of, execute_stage
from rawbuf._native.error import invalid, type_name
from rawbuf._native.library import api, check, create, new_capsule
from rawbuf._native.table import OFF, CheckExtras, CheckOptions


class Counts(NamedTuple):
    """What a checked handler has done. `handler_counts` and `handler_coverage` explain each."""

    calls: int
    failures: int
    partial: int
    runs: int
    gaps: int
    first_gap: str


def checked(
    handler: Handler,
    platform: str = "cpu",
    *,
    redzone_bytes: int | None = None,
    modified_inputs: bool = True,
    unwritten_results: bool = False,
    name: str | None = None,
    strict: bool = False,
    stateful: bool = False,
    exempt_results: Iterable[int] = (),
) -> Any:
    """Wraps an FFI handler so that a write outside its buffers raises an error under `jit`.

        jax.ffi.register_ffi_target("rms_norm", rawbuf.checked(capsule))

    `handler` is a capsule, or a dict of them by stage, and the result is of the same kind, but
    with no "record" stage. `platform` is "cpu" or "cuda". Each guard has `redzone_bytes`, by
    default 64 KiB.

    An argument that changed is reported too, unless `modified_inputs` is false. `unwritten_results`
    also reports result bytes that were never written. `strict` also reports far writes, stray
    reads, and reads of results that are not yet written.

    Those two may run the handler several times for one call, but never for a call that has
    `has_side_effect`. With `stateful`, no call is repeated. The contents of `exempt_results`, such
    as workspaces, are never judged. Reports use `name`, or else the handler's symbol.
    """
    if not isinstance(platform, str) or platform.lower() not in ("cpu", "cuda"):
        raise invalid(f'platform must be "cpu" or "cuda", not {platform!r}')
    width = 0 if redzone_bytes is None else int64(redzone_bytes, "redzone_bytes")
    if redzone_bytes is not None and width <= 0:
        raise invalid(f"redzone_bytes must be positive, not {width}")
    label = None if name is None else name_bytes(name)
    exempt = _indices(exempt_results)
    inputs = 0 if modified_inputs else OFF
    options = CheckOptions(sizeof(CheckOptions), width, inputs, bool(unwritten_results))
    flags = bool(strict), bool(stateful)
    extras = CheckExtras(sizeof(CheckExtras), label, *flags, ctypes.addressof(exempt), len(exempt))

    def wrap(capsule: object) -> object:
        arguments = address_of(capsule), platform.lower().encode(), byref(options), byref(extras)
        return new_capsule(create(api.handler_checked_with, *arguments), None, None)

    if isinstance(handler, Mapping) and "execute" not in handler:
        raise invalid(f'the bundle has no "execute" handler, only {list(handler)}')
    inner = address_of(execute_stage(handler))
    execute = wrap(execute_stage(handler))
    wants_repeats = strict or unwritten_results or inner in pure_calls.repeaters
    # Our own handlers come back as they are, and have no counts.
    repeats = wants_repeats and not stateful and counts_of(address_of(execute)) is not None
    if repeats:
        pure_calls.add_repeater(address_of(execute))
    if not isinstance(handler, Mapping):
        return execute
    # With a "record" handler, XLA would put the call in a command buffer and never execute it.
    # The other stages need a wrapper only to take the mark off a pure call.
    others = {stage: it for stage, it in handler.items() if stage not in ("record", "execute")}
    stages = {stage: wrap(it) if repeats else it for stage, it in others.items()}
    return stages | {"execute": execute}


def counts_of(entry_point: int) -> Counts | None:
    """None if that is not the entry point of a checked handler."""
    numbers, first_gap = [ctypes.c_int64() for _ in range(5)], ctypes.c_char_p()
    if error := api.handler_counts(entry_point, *map(byref, numbers[:3])):
        api.error_destroy(error)
        return None
    check(api.handler_coverage(entry_point, *map(byref, numbers[3:]), byref(first_gap)))
    return Counts._make([*(it.value for it in numbers), (first_gap.value or b"").decode()])


def _indices(results: Iterable[int]) -> "ctypes.Array[ctypes.c_size_t]":
    if not isinstance(results, Iterable):
        raise invalid(f"exempt_results is a {type_name(results)}, not a list of indices")
    indices = [int64(index, "an entry of exempt_results") for index in results]
    if min(indices, default=0) < 0:
        raise invalid(f"exempt_results has the negative index {min(indices)}")
    return (ctypes.c_size_t * len(indices))(*indices)
