"""Wraps XLA FFI handlers so that they run on guarded copies."""

import ctypes
from collections.abc import Mapping
from typing import Any

from rawbuf._arguments.integers import int64
from rawbuf._native.error import invalid, type_name
from rawbuf._native.library import api, capsule_name, capsule_pointer, create, new_capsule
from rawbuf._native.table import CheckOptions


def checked(
    handler: Any,
    platform: str = "cpu",
    *,
    redzone_bytes: int | None = None,
    modified_inputs: bool = False,
    unwritten_results: bool = False,
) -> Any:
    """Wraps an FFI handler so that a write outside its buffers raises an error under `jit`.

        jax.ffi.register_ffi_target("rms_norm", rawbuf.checked(capsule))

    `handler` is a capsule, or a dict of them by stage, and the result is of the same kind, but
    with no "record" stage. `platform` is "cpu" or "cuda". Each guard has `redzone_bytes`, by
    default 64 KiB.

    `modified_inputs` also reports an argument that changed. `unwritten_results` also reports result
    bytes that were never written, and may run the handler a second time to be sure of them.
    """
    if not isinstance(platform, str) or platform.lower() not in ("cpu", "cuda"):
        raise invalid(f'platform must be "cpu" or "cuda", not {platform!r}')
    width = 0 if redzone_bytes is None else int64(redzone_bytes, "redzone_bytes")
    if redzone_bytes is not None and width <= 0:
        raise invalid(f"redzone_bytes must be positive, not {width}")
    size = ctypes.sizeof(CheckOptions)
    options = CheckOptions(size, width, bool(modified_inputs), bool(unwritten_results))

    def wrap(capsule: Any) -> Any:
        arguments = _address(capsule), platform.lower().encode(), ctypes.byref(options)
        return new_capsule(create(api.handler_checked, *arguments), None, None)

    if not isinstance(handler, Mapping):
        return wrap(handler)
    if "execute" not in handler:
        raise invalid(f'the bundle has no "execute" handler, only {list(handler)}')
    # With a "record" handler, XLA would put the call in a command buffer and never execute it.
    others = {stage: capsule for stage, capsule in handler.items() if stage != "record"}
    return {**others, "execute": wrap(handler["execute"])}


def _address(capsule: Any) -> int:
    if type(capsule).__name__ != "PyCapsule":
        raise invalid(
            f"a handler must be a capsule, not {type_name(capsule)}: "
            "jax.ffi.pycapsule makes one from a ctypes function"
        )
    return int(capsule_pointer(capsule, capsule_name(capsule)))
