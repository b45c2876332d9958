"""The element types that this version of JAX has."""

import jax
import numpy as np
import pytest
from arrays import TYPES, numpy_type


def type_parameter(name):
    """Asks the stock back end, since `jax.numpy` names some types before jaxlib has them."""
    try:
        jax.device_put(np.zeros(1, numpy_type(name)), jax.devices("cpu")[0])
    except (TypeError, jax.errors.JaxRuntimeError):
        return pytest.param(name, marks=pytest.mark.skip(f"JAX {jax.__version__} has no {name}"))
    return name


each_type = pytest.mark.parametrize("name", list(map(type_parameter, TYPES)))
