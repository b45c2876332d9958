"""Arrays of every library, in every call that takes one."""

import jax
import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from api_helpers import Producer, each_device, refused, zeros
from arrays import assert_same

import rawbuf
from rawbuf._buffers.views import view_of
from rawbuf._interop import dlpack
from rawbuf._native.library import capsule_pointer

VALUES = np.arange(8, dtype=np.int32).reshape(4, 2)


def spread(values, *axes):
    mesh = jax.sharding.Mesh(np.reshape(jax.devices("rawbuf"), (2, 2)), ("x", "y"))
    return jax.device_put(values, jax.NamedSharding(mesh, jax.P(*axes)))


def with_gaps(values):
    return np.repeat(values[::-1], 2, axis=1)[::-1, ::2]


def tensor(values):
    return pytest.importorskip("torch").tensor(values)


ON_HOST = {
    "strided": with_gaps,
    "unmasked": lambda values: np.ma.array(values, mask=False),
    "memoryview": memoryview,
    "producer": lambda values: Producer(values.copy("F")),
    "producer with gaps": lambda values: Producer(with_gaps(values)),
    "buffer": lambda values: rawbuf.upload(values, "{0,1}"),
    "pinned": lambda values: rawbuf.upload(values, "{0,1}", "cuda", "pinned_host"),
    "jax": jnp.array,
    "tensor with gaps": lambda values: tensor(np.repeat(values.T, 2, axis=0)).T[:, ::2],
    "lazy tensor": lambda values: tensor(-values)._neg_view(),
}
IN_SHARDS = {
    "tiled": lambda values: rawbuf.upload(values, "{1,0:T(3,3)}"),
    "gpu": lambda values: rawbuf.upload(values, "{0,1}", "cuda:1"),
    "gpu producer": lambda values: Producer(rawbuf.upload(values, "{0,1}", "cuda:1")),
    "jax on a gpu": lambda values: jax.device_put(values, jax.devices("rawbuf_cuda")[1]),
    "sharded": lambda values: spread(values, "x", "y"),
    "replicas": lambda values: spread(values, "y"),
}
SOURCES = ON_HOST | IN_SHARDS


@pytest.mark.parametrize("form", SOURCES)
def test_every_call_takes_every_array(form):
    source = SOURCES[form](VALUES)
    view = view_of(source, "src")
    assert (view.dtype, view.shape) == (VALUES.dtype, VALUES.shape)
    assert (view.host is None, not view.shards) == (form in IN_SHARDS, form in ON_HOST)
    assert_same(rawbuf.upload(source).read_array(), VALUES)
    assert rawbuf.compare(source, VALUES, exact=True)
    assert not rawbuf.compare(VALUES[::-1], source, exact=True)
    whole, larger = zeros(32), rawbuf.upload(np.zeros((5, 3), np.int32), device="cuda")
    whole.write_array(source, "{0,1}").wait()
    assert whole.read().tobytes() == VALUES.tobytes("F")
    larger.write_region((1, 1), source).wait()
    assert_same(larger.read_array(), np.pad(VALUES, (1, 0)))


@pytest.mark.parametrize(
    "form", ["strided", "memoryview", "producer with gaps", "buffer", "pinned"]
)
def test_a_written_view_is_the_memory_itself(form):
    target = SOURCES[form](np.zeros_like(VALUES))
    view_of(target, "out", is_written=True).host[...] = VALUES
    assert_same(rawbuf.upload(target).read_array(), VALUES)


@pytest.mark.parametrize("value", [3, 2.5, True, np.float16(2), [[1, 2], [3, 4]], []], ids=repr)
def test_python_values(value):
    assert_same(rawbuf.upload(value).read_array(), np.asarray(value))


@each_device
def test_a_source_is_read_only_after_its_events(where):
    source, target, gate = rawbuf.upload(VALUES, device=where), zeros(32), rawbuf.Promise()
    written = target.write_array(source, after=iter([source.fill(1, after=gate.event)]))
    gate.set()
    written.wait()
    assert (target.read() == 1).all()


@pytest.mark.parametrize("place", [jnp.array, lambda values: spread(values, "x")])
def test_a_jax_source_is_its_memory_and_not_its_cached_copy(place):
    array = place(np.zeros(4, ml_dtypes.int4))
    array.tolist()
    for shard in rawbuf.alias_shards(array):
        shard.fill(0x33).wait()
    assert rawbuf.upload(array).read_array().tolist() == [3] * 4


def test_a_reference_keeps_its_layout():
    text = "s32[4,2]{0,1}"
    plain, shaped = zeros(32), rawbuf.upload(VALUES, text)
    plain.write(shaped).wait()
    for reference in VALUES, jnp.array(VALUES), Producer(VALUES), rawbuf.upload(VALUES):
        for result in plain, shaped:
            assert rawbuf.compare(result, reference, exact=True, layout=text)
            assert rawbuf.compare(reference, result, exact=True, layout=text)
    assert rawbuf.compare(rawbuf.upload(VALUES.T.copy()), VALUES, exact=True, layout=text)


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (np.ma.masked_equal(VALUES, 3), "masked entries"),
        ([np.ma.masked_equal([1, 2], 2)], "masked entries"),
        (VALUES.astype(">i4"), "big-endian"),
        ([[1], [2, 3]], "list, not an array"),
        (None, "Python objects"),
        (2**70, "Python objects"),
    ],
)
def test_what_is_no_array_is_refused_by_name(source, message):
    target = zeros(32)
    for use in (
        rawbuf.upload,
        target.write_array,
        lambda source: target.write_region((0, 0), source, "s32[4,2]"),
        lambda source: rawbuf.compare(VALUES, source),
    ):
        with refused(message):
            use(source)


def test_what_cannot_be_written_is_refused_by_name():
    for target in [1], 1, np.int8(1), b"a", rawbuf.alias(np.broadcast_to(1, 1)):
        with refused("read-only|not an array that can be written"):
            view_of(target, "out", is_written=True)
    with refused("masked entries"):
        zeros(32).write(np.ma.masked_equal(VALUES, 3))
    with refused("jax.Array .* is read-only"):
        zeros(32).read_into(jnp.array(VALUES))
    with refused("big-endian numpy.ndarray is plain bytes"):
        rawbuf.alias(VALUES.astype(">i4")).read_array()
    with refused("src is sharded"):
        zeros(32).write(spread(VALUES, "x"))


def test_a_gpu_tensor_with_gaps_is_a_source_but_no_destination():
    class EveryOther(Producer):
        def __dlpack__(self, stream=None):
            capsule = self.source.__dlpack__()
            tensor = dlpack._Tensor.from_address(capsule_pointer(capsule, b"dltensor"))
            tensor.shape[0], tensor.strides[0] = 2, 4
            return capsule

    producer = EveryOther(rawbuf.upload(VALUES, device="cuda"))
    assert_same(rawbuf.upload(producer).read_array(), VALUES[::2])
    with refused("out is on cuda:0, and is not contiguous"):
        zeros(16).read_into(producer)


def test_a_pytorch_type_names_a_guarded_buffer():
    torch = pytest.importorskip("torch")
    assert rawbuf.guarded(2, torch.bfloat16, width=256).layout == "bf16[2]{0}"
    assert rawbuf.KernelBuffers([torch.ones(2)], width=256).inputs[0].layout == "f32[2]{0}"
