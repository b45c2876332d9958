"""What JAX does with a program is refused on our devices, with advice that works."""

import copy

import jax
import numpy as np
import pytest
from jax.experimental.layout import Format, Layout
from jax.sharding import Mesh, NamedSharding, PartitionSpec

import rawbuf

VALUES = np.arange(64, dtype=np.float32).reshape(8, 8)


def test_what_needs_a_program_works_through_the_host(devices):
    rows, backwards = (
        NamedSharding(Mesh(order, ("x",)), PartitionSpec("x")) for order in (devices, devices[::-1])
    )
    whole, split = jax.device_put(VALUES, devices[0]), jax.device_put(VALUES, rows)
    for x, sharding, refused in [
        (whole, rows, jax.device_put),
        (split, backwards, jax.device_put),
        (split, rows, lambda x, _: copy.deepcopy(x)),
        (whole, whole.sharding, lambda x, to: jax.device_put(x, Format(Layout((1, 0)), to))),
    ]:
        with pytest.raises(jax.errors.JaxRuntimeError, match=r"put\(numpy.array\(x\), sharding\)"):
            refused(x, sharding)
        moved = jax.device_put(np.array(x), sharding)
        assert moved.sharding == sharding
        assert np.array_equal(moved, VALUES)
    assert rawbuf.upload(whole, layout="{0,1}").read().tobytes() == VALUES.T.tobytes()
