"""The guarded, seeded inputs and outputs of one kernel, as in XLA's `RedzoneBuffers`."""

import ctypes
from collections.abc import Callable, Iterable
from typing import Any, Self

from rawbuf._arguments import shapes
from rawbuf._arguments.devices import Device, full_name, space_handle
from rawbuf._buffers.raw import RawBuffer
from rawbuf._interop.owner import Handle
from rawbuf._kernels.guarded import PATTERN, WIDTH, Guards, pattern_field, width_field
from rawbuf._kernels.hlo import hlo_signature
from rawbuf._native import table
from rawbuf._native.error import Error, invalid, type_name
from rawbuf._native.handles import Owned
from rawbuf._native.library import api, create, create_owned, handle_array

_MODES = {mode.name.lower(): mode for mode in table.BuffersToCreate}


class KernelBuffers(Guards):
    """Guarded `inputs` and `outputs` for trying out a kernel. One `check` covers them all.

    A shape is XLA shape text, or anything with a `shape` and a `dtype`. `result` is one shape or a
    tuple of them. `mode` is "inputs", "inputs_and_outputs", or "inputs_and_outputs_but_scratch",
    which leaves out the last member of a tuple.

    `should_init_buffers` fills the inputs and then the outputs with XLA's seeded values; otherwise
    they hold zeros. Without `should_check_correctness`, only the bytes that round a buffer up to 4
    are guarded. `width` and `pattern` are as in `Redzones`; the outputs' guards have
    `pattern ^ 0x5A`.
    """

    __module__ = "rawbuf"

    inputs: list[RawBuffer]
    outputs: list[RawBuffer]
    output_shape: str | None
    """The one output's shape text, or else a tuple of all. It is None in the mode "inputs"."""

    def __init__(
        self,
        inputs: Iterable[object],
        result: object = (),
        *,
        device: str | Device = "cpu",
        mode: str = "inputs_and_outputs",
        should_init_buffers: bool = True,
        should_check_correctness: bool = True,
        width: int = WIDTH,
        pattern: int = PATTERN,
    ) -> None:
        if not isinstance(mode, str) or mode not in _MODES:
            raise invalid(f"the mode must be one of {', '.join(_MODES)}, not {mode!r}")
        if isinstance(inputs, str) or hasattr(inputs, "dtype") or not isinstance(inputs, Iterable):
            raise invalid(f"inputs must be a list of shapes, not a {type_name(inputs)}")
        options = table.KernelBufferOptions(
            struct_size=ctypes.sizeof(table.KernelBufferOptions),
            create=_MODES[mode],
            should_init_buffers=1 if should_init_buffers else table.OFF,
            should_check_correctness=1 if should_check_correctness else table.OFF,
            pattern=pattern_field(pattern),
            padding_bytes=width_field(width),
        )
        space, signature = space_handle(device, "device"), (_parse(list(inputs)), _parse(result))
        handle = create(api.kernel_buffers_create, space, *signature, ctypes.byref(options))
        super().__init__(Owned(handle, api.kernel_buffers_destroy), api.kernel_buffers_check)
        self._device = full_name(device)
        count = api.kernel_buffers_input_count(handle)
        self.inputs = [self._buffer(api.kernel_buffers_input, index) for index in range(count)]
        count = api.kernel_buffers_output_count(handle)
        self.outputs = [self._buffer(api.kernel_buffers_output, index) for index in range(count)]
        for buffer in self.inputs + self.outputs:
            if not should_init_buffers or buffer.shape is None:  # Only arrays get seeded values.
                buffer.fill(0).wait()
        self.output_shape = None
        if mode != "inputs":
            shape = create_owned(api.shape_destroy, api.kernel_buffers_output_shape, handle)
            self.output_shape = api.shape_text(shape).decode()

    @classmethod
    def from_hlo(cls, text: str, name: str | None = None, **options: Any) -> Self:
        """The buffers for the signature that `hlo_signature(text, name)` finds."""
        signature = hlo_signature(text, name)
        return cls(signature.inputs, signature.result, **options)

    def close(self) -> None:
        """Closes the inputs and outputs, without a check."""
        super().close()
        for buffer in self.inputs + self.outputs:
            buffer.close()

    def _buffer(self, slot: Callable[..., int | None], index: int) -> RawBuffer:
        raw = ctypes.c_void_p()
        shape = create(slot, self._owner, index, ctypes.byref(raw))
        try:
            array = shapes.Shape(shape)
        except Error:
            array = None  # A token holds no array.
        return RawBuffer(Handle(raw.value or 0), self._device, array)


def _parse(shape: object) -> Owned:
    """A shape handle of any kind. A list or a tuple becomes a tuple shape."""
    if isinstance(shape, list | tuple):
        members = [_parse(member) for member in shape]
        return create_owned(api.shape_destroy, api.shape_tuple, handle_array(members), len(members))
    if hasattr(shape, "shape") and hasattr(shape, "dtype"):
        shape = shapes.of_dimensions(shape.shape, shape.dtype).text
    if not isinstance(shape, str) or "\0" in shape:
        raise invalid(f'a shape is text such as "f32[2,3]", or has a shape and a dtype: {shape!r}')
    return create_owned(api.shape_destroy, api.shape_parse, shape.encode(errors="replace"))
