"""Loads the library, and calls its C table.

`api` has one function for each slot, which releases the GIL while it runs. Handles are ints, and
NULL is None. A slot that can fail returns its error: pass that to `check` or, on a hot path, write
`if error := api.slot(...): raise take_error(error)`.
"""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from rawbuf._native.error import Error
from rawbuf._native.handles import Owned
from rawbuf._native.paths import library_path
from rawbuf._native.table import API_VERSION, Api, ClientConfig, Code, Option

# How long Ctrl-C can go unnoticed in a wait.
WAIT_SLICE_MS = 50

_T = TypeVar("_T")
_Struct = TypeVar("_Struct", bound=ctypes.Structure)


def _load() -> dict[str, object]:
    path = library_path()
    get_api = ctypes.CDLL(path).rawbuf_get_api
    get_api.argtypes, get_api.restype = [ctypes.c_uint32], ctypes.POINTER(Api)
    table = get_api(API_VERSION)
    if not table or table.contents.struct_size < ctypes.sizeof(Api):
        raise Error(
            Code.FAILED_PRECONDITION,
            f"{path} is older than this Python package: reinstall pjrt-rawbuf or, in a checkout, "
            "run `cargo build --release`",
        )
    # Reading a field of a ctypes struct builds a new object each time, so do it once.
    slots = {name: getattr(table.contents, name) for name, *_ in Api._fields_}
    # Work that ends within its call gives this one static event, as does a join of nothing.
    slots["ready_event"] = create(slots["event_join"], None, 0)
    for name in "raw_write", "raw_read":
        slots[f"{name}_unconverted"] = _without_conversions(slots[name])
    return slots


def _without_conversions(slot: Any) -> object:
    """A quicker form of a slot, whose arguments must be None or ctypes values of the right type."""
    return ctypes.CFUNCTYPE(slot.restype)(ctypes.cast(slot, ctypes.c_void_p).value or 0)


class _LazyApi:
    """Loads on first use, so that `import rawbuf` works even without the library."""

    def __getattr__(self, name: str) -> Any:
        if not vars(self):
            vars(self).update(_load())
        return object.__getattribute__(self, name)


api = _LazyApi()


def take_error(error: int) -> Error:
    """Consumes an error handle, and gives the exception for it."""
    code, message = api.error_code(error), api.error_message(error)
    api.error_destroy(error)
    return Error(code, message.decode(errors="replace"))


def check(error: int | None) -> None:
    """Raises the error that a slot returned, if any."""
    if error:
        raise take_error(error)


def create(slot: Callable[..., int | None], *args: object) -> int:
    """Calls a slot whose last parameter receives a handle, and gives that handle."""
    handle = ctypes.c_void_p()
    check(slot(*args, ctypes.byref(handle)))
    return handle.value or 0


def create_owned(
    destroy: Callable[..., object], slot: Callable[..., int | None], *args: object
) -> Owned:
    """As `create`, but makes the owner before the handle, so that Ctrl-C cannot leak it."""
    handle = ctypes.c_void_p()
    owned = Owned(handle, destroy)
    check(slot(*args, ctypes.byref(handle)))
    owned._as_parameter_ = handle.value
    return owned


def filled(struct: type[_Struct], slot: Callable[..., int | None], *args: object) -> _Struct:
    """Calls a slot whose last parameter is a struct with a `struct_size`, and gives that struct."""
    found = struct(ctypes.sizeof(struct))
    check(slot(*args, ctypes.byref(found)))
    return found


def handle_array(owners: Sequence[Owned]) -> "ctypes.Array[ctypes.c_void_p]":
    """Their handles as a C array, which does not keep them alive."""
    return (ctypes.c_void_p * len(owners))(*[it._as_parameter_ for it in owners])


def wait(event: int) -> None:
    """Consumes an event: waits until it settles, and raises its error, if any.

    Ctrl-C ends the wait but not the work, which may then still use its host memory.
    """
    try:
        while not api.event_is_done(event):
            api.error_destroy(api.event_wait(event, WAIT_SLICE_MS))
        check(api.event_wait(event, 0))
    finally:
        api.event_destroy(event)


def create_client(**options: object) -> int:
    """A new client, which the caller ends with `client_destroy`."""
    pairs = [Option(name.encode(), str(value).encode()) for name, value in options.items()]
    listed = (Option * len(pairs))(*pairs)
    config = ClientConfig(ctypes.sizeof(ClientConfig), ctypes.addressof(listed), len(pairs))
    return create(api.client_create, ctypes.byref(config))


def _python_function(name: str, result: type | None, *parameters: type) -> Callable[..., Any]:
    """A function of Python's C API, with a prototype that no other package can change."""
    return ctypes.PYFUNCTYPE(result, *parameters)((name, ctypes.pythonapi))


_object, _pointer = ctypes.py_object, ctypes.c_void_p
new_capsule = _python_function("PyCapsule_New", _object, _pointer, _pointer, _pointer)
is_capsule = _python_function("PyCapsule_IsValid", ctypes.c_int, _object, _pointer)
capsule_name = _python_function("PyCapsule_GetName", _pointer, _object)
capsule_pointer = _python_function("PyCapsule_GetPointer", _pointer, _object, _pointer)


def immortal(value: _T) -> _T:
    """Makes `value` outlast the interpreter's exit, which native threads do not wait for."""
    _python_function("Py_IncRef", None, ctypes.py_object)(value)
    return value
