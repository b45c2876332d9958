"""HLO text from real programs gives the shapes that JAX itself reports."""

import ctypes
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from api_helpers import refused
from jax import lax
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import rawbuf
from rawbuf._arguments.shapes import xla_type
from rawbuf._native.library import api, check


def f32(*dims):
    return jax.ShapeDtypeStruct(dims, jnp.float32)


def transformer_block(x, weights):
    normal = jax.nn.standardize(x)
    q, k, v = (jnp.einsum("btd,dhk->bthk", normal, weights[name]) for name in "qkv")
    x += jax.nn.dot_product_attention(q, k, v, is_causal=True).reshape(x.shape)
    return x + jax.nn.gelu(x @ weights["up"]) @ weights["down"]


def oddly_named(x):
    with jax.named_scope("ROOT a = s8[] parameter(1) } \" ' \\ /* é\n"):
        return jnp.sin(x)


WEIGHTS = {**dict.fromkeys("qkv", f32(8, 2, 4)), "up": f32(8, 16), "down": f32(16, 8)}
INT4 = jax.ShapeDtypeStruct((3, 5), jnp.int4)
PROGRAMS = {
    "transformer": (transformer_block, f32(2, 5, 8), WEIGHTS),
    "scan": (lambda c, xs: lax.scan(lambda c, x: (c + x, c @ x), c, xs), f32(3), f32(7, 3)),
    "cond": (lambda x, p: lax.cond(p > 0, jnp.sin, jnp.cos, x), f32(4), f32()),
    "while": (lambda x: lax.while_loop(lambda x: x.sum() < 9, jnp.exp, x), f32(2)),
    "custom call": (jnp.linalg.cholesky, f32(4, 4)),
    "tuple": (lambda *xs: [x.T > 0 for x in reversed(xs)], *(f32(n, 2) for n in range(12))),
    "int4": (lambda q, s: (q.astype(s.dtype) * s, s.astype(jnp.uint4)), INT4, f32(5)),
    "convolution": (lambda x, k: lax.conv(x, k, (1, 2), "SAME"), f32(1, 2, 6, 6), f32(3, 2, 3, 3)),
    "sort and fft": (lambda x: (jnp.argsort(x), jnp.fft.rfft(x)), f32(8)),
    "large constant": (lambda x: x + np.arange(6000, dtype="f4").reshape(60, 100), f32(100)),
    "no inputs": (lambda: jnp.eye(3, dtype=jnp.bfloat16),),
    "odd metadata": (oddly_named, f32(3)),
}


@functools.cache
def lower(program):
    function, *arguments = PROGRAMS[program]
    on_cpu = NamedSharding(Mesh(jax.devices("cpu")[:1], ("x",)), PartitionSpec())
    return jax.jit(function, in_shardings=on_cpu, out_shardings=on_cpu).lower(*arguments)


def reported(infos, dims_of=lambda info: info.shape):
    return [
        f"{xla_type(np.dtype(info.dtype))}[{','.join(map(str, dims_of(info)))}]"
        for info in jax.tree.leaves(infos)
    ]


def arrays_in(shape):
    return re.findall(r"\w+\[[\d,]*\]", shape)


def assert_reads(text, inputs, results):
    signature = rawbuf.hlo_signature(text)
    assert [arrays_in(shape) for shape in signature.inputs] == [[shape] for shape in inputs]
    assert arrays_in(signature.result) == results
    assert signature.result.startswith("(") == (len(results) > 1)
    pasted = "\ufeff" + text.replace("\n", " \r\n").replace(" = ", "\t=  ")
    assert rawbuf.hlo_signature(pasted) == rawbuf.hlo_signature(text.encode()) == signature
    for end in range(1, text.rindex("}"), len(text) // 40):
        with refused(r"line \d+: the text is cut short.*as_text"):
            rawbuf.hlo_signature(text[:end])


@pytest.mark.parametrize("program", PROGRAMS)
def test_programs_give_the_shapes_that_jax_reports(program):
    lowered = lower(program)
    inputs = reported(lowered.args_info)
    # Newer versions of JAX pass a large constant as a first parameter, and mark it so.
    if "jax.const" in lowered.as_text():
        inputs.insert(0, "f32[60,100]")
    for text in (
        lowered.as_text(dialect="hlo"),
        lowered.as_text(dialect="hlo", debug_info=True),
        lowered.compile().as_text(),
    ):
        assert_reads(text, inputs, reported(lowered.out_info))


@pytest.mark.parametrize("program", ["scan", "cond", "convolution", "tuple"])
def test_every_instruction_can_be_chosen(program):
    text = lower(program).compile().as_text()
    bodies = re.findall(r"^(?:ENTRY )?(%\S+) [^\n]*\{\n(.*?)^\}", text, re.MULTILINE | re.DOTALL)
    assert bodies
    for computation, body in bodies:
        lines = re.findall(r"(%\S+) = (.*?) [\w-]+\(([^)]*)\)", body)
        shapes = {name: shape for name, shape, _ in lines}
        assert len(shapes) == body.count("\n")
        for name, shape, operands in lines:
            inputs = [shapes[operand] for operand in re.findall(r"%[\w.-]+", operands)]
            assert rawbuf.hlo_signature(text, f"{computation}/{name}") == (inputs, shape)


def test_a_custom_call_has_its_own_layouts():
    lowered = lower("custom call")
    # Only compilation puts the operand in the column-major order that LAPACK asks for.
    for text, operand in [
        (lowered.as_text(dialect="hlo"), "f32[4,4]{1,0}"),
        (lowered.compile().as_text(), "f32[4,4]{0,1}"),
    ]:
        [name] = re.findall(r"(\S+) = .* custom-call\(.*lapack_spotrf", text)
        assert rawbuf.hlo_signature(text, name) == ([operand], "(f32[4,4]{0,1}, s32[])")


def test_a_sharded_program_has_the_shapes_of_one_shard_once_compiled():
    mesh = Mesh(np.reshape(jax.devices("cpu"), (2, 2)), ("x", "y"))
    blocks, rows = (NamedSharding(mesh, PartitionSpec(*axes)) for axes in ("xy", "x"))
    product = jax.jit(jnp.matmul, in_shardings=blocks, out_shardings=rows)
    lowered = product.lower(f32(8, 4), f32(4, 6))
    inputs, result = lowered.args_info, lowered.out_info
    assert_reads(lowered.as_text(dialect="hlo"), reported(inputs), reported(result))
    assert_reads(
        lowered.compile().as_text(),
        reported(inputs, lambda info: blocks.shard_shape(info.shape)),
        reported(result, lambda info: rows.shard_shape(info.shape)),
    )


def test_other_forms_of_a_program_say_what_to_pass():
    lowered = lower("cond")
    for text, cause in [
        (lowered.as_text(), "StableHLO"),
        (lowered.as_text(debug_info=True), "StableHLO"),
        (str(jax.make_jaxpr(jnp.sin)(f32())), "not HLO"),
        (lowered.compiler_ir("hlo").as_serialized_hlo_module_proto(), "not HLO"),
        (lowered, "Lowered"),
        ("", "empty"),
    ]:
        with refused(cause + r'.*as_text\(dialect="hlo"\)') as caught:
            rawbuf.hlo_signature(text)
        assert caught.value.code == rawbuf.Code.INVALID_ARGUMENT


@pytest.mark.parametrize("name", [3, "a\0b", "missing", ""])
def test_a_bad_name_is_refused(name):
    with refused("name"):
        rawbuf.hlo_signature(lower("cond").as_text(dialect="hlo"), name)


def test_the_slot_gives_nothing_when_it_fails():
    text = b"f { a = s8[] parameter(0) }"
    shape = ctypes.c_void_p()
    out = ctypes.byref(shape)
    for arguments, cause in [
        ((None, 1, None, out, out), "`text`"),
        ((text, len(text), None, None, out), "`inputs`"),
        ((text, len(text), None, out, None), "`result`"),
        ((text, len(text) - 1, None, out, out), "cut short"),
        ((text, 2**28 + 1, None, out, out), "256 MiB"),
    ]:
        with refused(cause):
            check(api.hlo_signature(*arguments))
        assert not shape
