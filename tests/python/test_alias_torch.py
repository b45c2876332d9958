"""PyTorch on the CPU. The group is optional, since PyTorch is large."""

import queue
from pathlib import Path

import numpy as np
import pytest
from api_helpers import refused

import rawbuf

torch = pytest.importorskip("torch", reason="PyTorch is optional, and is not installed")


@pytest.mark.parametrize("name", ["float32", "bfloat16", "float8_e4m3fn", "int64", "bool"])
def test_a_write_is_seen_by_pytorch(name):
    tensor = torch.zeros(2, 3).to(getattr(torch, name))
    with rawbuf.alias(tensor) as dev:
        assert (dev.ptr, dev.nbytes, dev.shape) == (tensor.data_ptr(), tensor.nbytes, (2, 3))
        dev.write_region((1, 1), np.ones((1, 2), dev.dtype)).wait()
    assert tensor.float().tolist() == [[0, 0, 0], [0, 1, 1]]


def test_an_alias_of_a_view_outlives_the_tensor():
    dev = rawbuf.alias(torch.arange(12, dtype=torch.int8).reshape(4, 3)[2:].T)
    assert dev.read_array().tolist() == [[6, 9], [7, 10], [8, 11]]


def test_tensors_are_host_buffers():
    buffer, out = rawbuf.allocate(8), torch.zeros(2)
    buffer.write(torch.tensor([1.0, 2.0])).wait()
    buffer.read_into(out).wait()
    assert out.tolist() == [1, 2]


def test_pytorch_shares_our_memory():
    buffer = rawbuf.upload(np.float32([[1, 2], [3, 4]]), "{0,1}")
    torch.from_dlpack(buffer)[0].neg_()
    assert buffer.read_array().tolist() == [[-1, -2], [3, 4]]


def test_tensors_without_one_range_or_an_export_are_refused():
    with refused(r"torch\.Tensor: the tensor is not contiguous"):
        rawbuf.alias(torch.zeros(8)[::2])
    with refused("no DLPack export"):
        rawbuf.alias(torch.zeros(8).to_sparse())


REPLACEMENTS = {
    "data": lambda tensor: setattr(tensor, "data", torch.empty(0, dtype=tensor.dtype)),
    "set_": lambda tensor: tensor.set_(),
}
MOVES = {
    "freed": lambda tensor: tensor.untyped_storage().resize_(0),
    "grown": lambda tensor: tensor.resize_(2 * tensor.numel()),
    "shared": lambda tensor: tensor.share_memory_(),
}


def sevens():
    """So large that freeing it unmaps it."""
    return torch.full((40 << 20,), 7, dtype=torch.uint8)


@pytest.mark.parametrize("how", REPLACEMENTS)
@pytest.mark.parametrize("side", [rawbuf.alias, lambda tensor: tensor], ids=["alias", "host"])
def test_a_copy_holds_a_storage_that_its_tensor_gives_up(how, side):
    tensor, out, gate = sevens(), bytearray(2), rawbuf.Promise()
    event = rawbuf.copy(src=side(tensor), dst=out, src_offsets=1 << 20, sizes=2, after=gate.event)
    REPLACEMENTS[how](tensor)
    gate.set()
    event.wait()
    assert out == b"\7\7"


@pytest.mark.parametrize("how", MOVES)
def test_work_on_a_storage_that_has_moved_is_refused(how):
    tensor = sevens()
    dev = rawbuf.alias(tensor)
    part = dev.slice(8, 8)
    MOVES[how](tensor)
    for use in (
        part.read,
        dev.slice,
        lambda: dev.ptr,
        lambda: dev.write(np.zeros(1)),
        lambda: dev.fill(0),
        lambda: rawbuf.copy(src=part, dst=bytearray(8)),
        lambda: np.from_dlpack(dev),
    ):
        with refused(r"FAILED_PRECONDITION: .* resized or moved"):
            use()


@pytest.mark.parametrize("size", [0, 12])
@pytest.mark.parametrize("use", [rawbuf.alias, lambda tensor: rawbuf.allocate(8).write(tensor)])
def test_a_tensor_that_reaches_past_its_storage_is_refused(size, use):
    tensor = torch.zeros(4)[2:]
    tensor.untyped_storage().resize_(size)
    with refused("storage has been freed or shrunk"):
        use(tensor)


@pytest.mark.parametrize("name", ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float32"])
def test_parameters_of_every_type_are_arrays_and_buffers(name):
    weight = torch.nn.Parameter(torch.arange(6).reshape(2, 3).to(getattr(torch, name)))
    out = torch.nn.Parameter(torch.zeros(3, 2).to(weight.dtype))
    for source in weight.T, rawbuf.alias(weight.T):
        rawbuf.upload(source).read_into(out).wait()
        assert out.float().tolist() == [[0, 3], [1, 4], [2, 5]]
    assert weight.untyped_storage().resizable()


def test_a_lazy_tensor_is_resolved_as_a_source_and_else_refused():
    conjugate = torch.tensor([3 + 4j]).conj()
    for lazy, value in (conjugate, 3 - 4j), (conjugate.imag, -4):
        buffer = rawbuf.upload(lazy)
        assert buffer.read_array().tolist() == [value]
        buffer.write(lazy).wait()
        assert buffer.read_array().tolist() == [value]
        assert rawbuf.compare(lazy, buffer, exact=True)
        for use in rawbuf.alias, buffer.read_into:
            with refused("lazily negated or conjugated"):
                use(lazy)


def test_tensors_without_plain_memory_are_refused():
    for tensor in torch.eye(2).to_sparse(), torch.ones(2, device="meta"), torch.ones(2).to_mkldnn():
        with refused(r"torch\.Tensor"):
            rawbuf.upload(tensor)


def uses_of(tensor, after=()):
    """Each way to write a tensor of bytes, and then each way to read it."""
    other, size = rawbuf.allocate(tensor.numel()), tensor.numel()
    writes = [
        lambda: rawbuf.alias(tensor).write(np.ones(size, np.uint8), after=after),
        lambda: rawbuf.alias(tensor).slice(1).fill(1, after=after),
        lambda: other.read_into(tensor, after=after),
        lambda: rawbuf.copy(src=other, dst=tensor, after=after),
    ]
    reads = [
        lambda: other.write(tensor, after=after),
        lambda: other.write_array(tensor[::2], after=after),
        lambda: other.write_array(rawbuf.alias(tensor), after=after),
    ]
    return writes, reads


@pytest.mark.parametrize("how", MOVES)
def test_a_waiting_copy_fails_if_its_tensor_moves(how):
    tensor, gate = sevens(), rawbuf.Promise()
    writes, reads = uses_of(tensor, gate.event)
    events = [use() for use in writes + reads]
    MOVES[how](tensor)
    gate.set()
    for event in events:
        with refused("resized or moved"):
            event.wait()


def test_a_copy_that_need_not_wait_has_ended_before_its_tensor_can_move():
    writes, reads = uses_of(sevens())
    assert all(use().done() for use in writes + reads)


def test_a_callback_can_wait_for_a_copy_that_waits():
    tensor, first, gate, seen = torch.zeros(4), rawbuf.Promise(), rawbuf.Promise(), queue.Queue()
    written = rawbuf.alias(tensor).fill(1.0, after=gate.event)
    first.event.add_done_callback(lambda _: (gate.set(), written.wait(), seen.put(tensor.sum())))
    first.set()
    assert seen.get(timeout=30) == 4


def test_only_a_write_bumps_the_version():
    tensor = torch.zeros(8, dtype=torch.uint8)
    writes, reads = uses_of(tensor)
    writes.append(lambda: rawbuf.get(np.ones(8, np.uint8), out=tensor))
    writes.append(lambda: rawbuf.get(np.ones(8, np.uint8), out=rawbuf.alias(tensor)))
    for use in writes + reads:
        before = tensor._version
        use()
        assert (tensor._version > before) == (use in writes)
    with torch.inference_mode():
        unversioned = torch.zeros(2)
    assert rawbuf.get(np.ones(2, np.float32), out=unversioned).sum() == 2


def test_a_write_that_waited_bumps_the_version_as_it_runs():
    tensor = torch.zeros(8, dtype=torch.uint8)
    for index in range(4):
        gate = rawbuf.Promise()
        event, before = uses_of(tensor, gate.event)[0][index](), tensor._version
        gate.set()
        event.wait()
        assert tensor._version > before


def test_an_agent_refuses_to_start_beside_a_shared_protobuf():
    if "/libprotobuf.so" not in Path("/proc/self/maps").read_text():
        pytest.skip("this build links its protobuf statically")
    with refused("NIXL's wheel would crash beside") as refusal:
        rawbuf.Agent()
    assert refusal.value.code is rawbuf.Code.UNAVAILABLE


def test_pytorchs_loaders_read_a_file_with_checksums(tmp_path):
    import fastsafetensors
    import safetensors.torch

    tree = {"layer": {"w": torch.arange(12).to(torch.bfloat16)}, "step": 7}
    rawbuf.save_safetensors(path := str(tmp_path / "a"), tree)
    with fastsafetensors.fastsafe_open([path], device="cpu", nogds=True) as fast:
        for find in safetensors.torch.load_file(path).get, fast.get_tensor:
            assert torch.equal(find("layer.w"), tree["layer"]["w"])
            assert find("step").item() == 7
