"""What is special about a PyTorch tensor. PyTorch is imported only by a caller who has one."""

import sys
from collections.abc import Callable
from typing import Any

from rawbuf._native.error import Error
from rawbuf._native.table import Code


def is_tensor(value: object) -> bool:
    return isinstance(value, getattr(sys.modules.get("torch"), "Tensor", ()))


def with_fixed_storage(value: Any) -> Any:
    """For a tensor, a view that keeps its storage after `tensor.data = ...` or `tensor.set_()`."""
    # PyTorch refuses to export one that requires gradients, and says why.
    if not is_tensor(value) or value.requires_grad:
        return value
    steps = zip(value.shape, value.stride(), strict=True)
    last = value.storage_offset() + sum((size - 1) * stride for size, stride in steps)
    if value.numel() and (last + 1) * value.element_size() > value.untyped_storage().nbytes():
        raise BufferError("its storage has been freed or shrunk")
    return value.detach()


def storage_check(tensor: Any) -> Callable[[], None]:
    """A function that holds the tensor's storage, and raises once its memory has moved."""
    storage = tensor.untyped_storage()
    address, size = storage.data_ptr(), storage.nbytes()

    def check() -> None:
        if storage.data_ptr() != address or storage.nbytes() < size:
            message = "the torch.Tensor's storage has been resized or moved: alias the tensor again"
            raise Error(Code.FAILED_PRECONDITION, message)

    return check
