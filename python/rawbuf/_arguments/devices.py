"""Names the devices and memory spaces of the process's default clients."""

import contextlib
import functools
import os
import re
from typing import NamedTuple

from rawbuf._arguments.text import clean
from rawbuf._native.error import Error, invalid
from rawbuf._native.library import api, create
from rawbuf._native.table import Code

KINDS = ("device", "pinned_host", "unpinned_host")


class Device(NamedTuple):
    """One device. It, or its `name`, can be passed as `device=`."""

    name: str
    """Such as "cpu:0" or "cuda:1"."""
    model: str

    def __str__(self) -> str:
        return self.name


def devices() -> list[Device]:
    """The CPU devices, then the CUDA ones. `python -m rawbuf` says why there are none of those."""
    found = _devices_of("cpu")
    with contextlib.suppress(Error):
        found += _devices_of("cuda")
    return found


def _devices_of(backend: str) -> list[Device]:
    names = [f"{backend}:{i}" for i in range(api.client_device_count(_client(backend)))]
    return [Device(name, api.device_kind(device_handle(name)).decode()) for name in names]


def parse(device: str | Device) -> tuple[str, int]:
    """The back end and the index."""
    match = re.fullmatch(r"(cpu|cuda)(?::([0-9]{1,9}))?", clean(str(device)))
    if not match:
        raise invalid(f'the device must be "cpu", "cuda" or like "cuda:1", not {device!r}')
    return match[1], int(match[2] or 0)


def full_name(device: str | Device) -> str:
    return "{}:{}".format(*parse(device))


def client_handle(device: str | Device) -> int:
    return _client(parse(device)[0])


def device_handle(device: str | Device) -> int:
    backend, index = parse(device)
    count = api.client_device_count(_client(backend))
    if index >= count:
        raise Error(Code.NOT_FOUND, f"there is no {backend}:{index}, of {count} {backend} devices")
    return create(api.client_device, _client(backend), index)


def space_handle(device: str | Device, kind: str) -> int:
    if kind not in KINDS:
        raise invalid(f"the memory kind must be one of {', '.join(KINDS)}, not {kind!r}")
    return _space(str(device), kind)


@functools.cache
def _space(device: str, kind: str) -> int:
    return create(api.device_memory_space, device_handle(device), kind.encode())


@functools.cache
def _client(backend: str) -> int:
    return create(api.client_default, backend.encode())


os.register_at_fork(after_in_child=_space.cache_clear)
os.register_at_fork(after_in_child=_client.cache_clear)
