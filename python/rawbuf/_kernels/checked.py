"""Wraps XLA FFI handlers so that they run on guarded copies."""

import ctypes
from collections.abc import Iterable, Mapping
from ctypes import byref, sizeof
from typing import Any

from rawbuf._arguments.integers import int64
from rawbuf._native.error import invalid, type_name
from rawbuf._native.library import api, capsule_name, capsule_pointer, create, new_capsule
from rawbuf._native.table import CheckExtras, CheckOptions


def checked(
    handler: Any,
    platform: str = "cpu",
    *,
    redzone_bytes: int | None = None,
    modified_inputs: bool = False,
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

    `modified_inputs` also reports an argument that changed. `unwritten_results` also reports result
    bytes that were never written, and may run the handler a second time to be sure of them.

    `strict` also reports far writes, stray reads, and reads of results that are not yet written. It
    runs the handler several times for each call, unless that has state: pass `stateful` if it keeps
    any outside XLA. The contents of `exempt_results`, such as workspaces, are never judged. Reports
    use `name`, or else the handler's symbol.
    """
    if not isinstance(platform, str) or platform.lower() not in ("cpu", "cuda"):
        raise invalid(f'platform must be "cpu" or "cuda", not {platform!r}')
    width = 0 if redzone_bytes is None else int64(redzone_bytes, "redzone_bytes")
    if redzone_bytes is not None and width <= 0:
        raise invalid(f"redzone_bytes must be positive, not {width}")
    if name is not None and (not isinstance(name, str) or "\0" in name):
        raise invalid(f"the name must be text without a NUL, not {name!r}")
    label = None if name is None else name.encode(errors="replace")
    exempt = _indices(exempt_results)
    options = CheckOptions(
        sizeof(CheckOptions), width, bool(modified_inputs), bool(unwritten_results)
    )
    flags = bool(strict), bool(stateful)
    extras = CheckExtras(sizeof(CheckExtras), label, *flags, ctypes.addressof(exempt), len(exempt))

    def wrap(capsule: Any) -> Any:
        arguments = address_of(capsule), platform.lower().encode(), byref(options), byref(extras)
        return new_capsule(create(api.handler_checked_with, *arguments), None, None)

    if not isinstance(handler, Mapping):
        return wrap(handler)
    if "execute" not in handler:
        raise invalid(f'the bundle has no "execute" handler, only {list(handler)}')
    # With a "record" handler, XLA would put the call in a command buffer and never execute it.
    others = {stage: capsule for stage, capsule in handler.items() if stage != "record"}
    return {**others, "execute": wrap(handler["execute"])}


def _indices(results: Iterable[int]) -> "ctypes.Array[ctypes.c_size_t]":
    if not isinstance(results, Iterable):
        raise invalid(f"exempt_results is a {type_name(results)}, not a list of indices")
    indices = [int64(index, "an entry of exempt_results") for index in results]
    if min(indices, default=0) < 0:
        raise invalid(f"exempt_results has the negative index {min(indices)}")
    return (ctypes.c_size_t * len(indices))(*indices)


def address_of(capsule: Any) -> int:
    if type(capsule).__name__ != "PyCapsule":
        raise invalid(
            f"a handler must be a capsule, not {type_name(capsule)}: "
            "jax.ffi.pycapsule makes one from a ctypes function"
        )
    return int(capsule_pointer(capsule, capsule_name(capsule)))
