"""Every instruction that `--xla_dump_to` writes has the shapes that jaxlib's own parser finds."""

import re
import sys

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import checkify, io_callback
from jax.experimental.layout import Format, Layout
from jax.sharding import Mesh, NamedSharding, PartitionSpec
from jaxlib import _hlo
from processes import run

import rawbuf


def linear_algebra(x):
    return jnp.linalg.qr(x), jnp.linalg.svd(x), jnp.linalg.eigh(x), jnp.linalg.solve(x, x)


def loops(x):
    def outer(carry, row):
        inner = lax.while_loop(lambda c: c[0] < 3, lambda c: (c[0] + 1, c[1] * row), (0, carry))
        return inner[1], inner[0]

    return lax.scan(outer, x[0], x)


def branches(x):
    pair = lax.cond(x[0, 0] > 0, lambda: (x, x[0]), lambda: (-x, x[1]))
    return lax.switch(x[1, 1].astype(int), [lambda p: p[1], lambda p: p[0][2]], pair)[0]


def sorts(x):
    return jnp.argsort(x), lax.top_k(x, 2), x.argmax(0), lax.optimization_barrier((x, x[0]))


def random_bits(x):
    bits = lax.rng_bit_generator(x[0].astype(jnp.uint32), (3,))
    return bits, jax.random.bits(jax.random.key(x[0, 0].astype(int)), (2,))


def callbacks(x):
    jax.debug.print("{} \"#0' }} /*", x, ordered=True)
    pair = jax.pure_callback(lambda x: (x, x[0]), (x, x[0]), x)
    return io_callback(lambda *pair: pair[1], x[0], *pair, ordered=True)


def constants(x):
    table = np.arange(6000, dtype="f4").reshape(1500, 4)
    return table @ x, x[0] * np.array([1j, np.inf, np.nan, 2], "c8"), x.astype(jnp.int4)


def windows(x):
    image = lax.conv(x[None, None], x[None, None, :2, :2], (1, 1), "SAME")
    return image, jnp.fft.rfft(x), x.at[jnp.array([2, 0])].add(x[:2]), jnp.cumsum(x, 1)


def collectives(x):
    ring = [(i, (i + 1) % 4) for i in range(4)]
    return lax.psum(x, "x") + lax.ppermute(x, "x", ring) + lax.all_to_all(x, "x", 1, 0).T


def checked(x):
    return checkify.checkify(lambda x: x / x[0], checkify.float_checks)(x)[1]


def compile_programs():
    mesh = Mesh(jax.devices("cpu"), ("x",))
    rows, columns = (NamedSharding(mesh, PartitionSpec(*it)) for it in (["x"], [None, "x"]))
    plain = linear_algebra, loops, branches, sorts, random_bits, callbacks, constants, windows
    for program in [
        *map(jax.jit, [*plain, checked]),
        jax.jit(lambda x: x @ x, in_shardings=rows, out_shardings=columns),
        jax.jit(jax.shard_map(collectives, mesh=mesh, in_specs=rows.spec, out_specs=rows.spec)),
        jax.jit(jnp.sin, in_shardings=Format(Layout((1, 0)), rows), donate_argnums=0),
    ]:
        program.lower(np.ones((4, 4), np.float32)).compile()


def shape_of(instruction):
    return tidy(re.match(r"\S+ = (.*?) [\w-]+\(", instruction.to_string())[1])


def tidy(shape):
    return re.sub(r"/\*.*?\*/", "", shape)


def signature(text, name=None):
    inputs, result = rawbuf.hlo_signature(text, name)
    return [*map(tidy, inputs)], tidy(result)


def assert_reads_as_jaxlib_does(text):
    module = _hlo.hlo_module_from_text(text)
    # The parser makes instructions of its own for operands such as `%pair#0`.
    written = set(re.findall(r"([\w.-]+) = ", text))
    for computation in module.computations():
        for each in computation.instructions():
            if each.name in written:
                expected = [*map(shape_of, each.operands())], shape_of(each)
                assert signature(text, f"{computation.name}/{each.name}") == expected, each.name
    inputs, result = signature(text)
    layout = f"entry_computation_layout={{({', '.join(inputs)})->{result}}}"
    assert layout in tidy(module.to_string())


def test_every_instruction_of_a_dump(tmp_path):
    # XLA reads its flags only once.
    flags = f"--xla_dump_to={tmp_path} --xla_backend_optimization_level=0"
    run(sys.executable, __file__, XLA_FLAGS=flags, JAX_PLATFORMS="cpu")
    dumps = [*tmp_path.glob("*_optimizations.txt")]
    assert len(dumps) >= 24
    for dump in dumps:
        assert_reads_as_jaxlib_does(dump.read_text())


if __name__ == "__main__":
    compile_programs()
