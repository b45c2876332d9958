"""Runs the tests of bytes and casts again at each SIMD level, which a process chooses only once."""

import sys

import pytest
from numpy._core._multiarray_umath import __cpu_features__
from processes import run

from rawbuf._native.library import api

# What each level needs of the CPU, by NumPy's names.
LEVELS = {"scalar": [], "portable": [], "avx2": ["AVX2"], "avx512": ["AVX512F", "AVX512BW"]}


@pytest.mark.parametrize("level", LEVELS)
def test_device_bytes_and_layouts(level):
    if missing := [feature for feature in LEVELS[level] if not __cpu_features__.get(feature)]:
        pytest.skip(f"the level {level} needs {' and '.join(missing)}, which this CPU lacks")
    if level == api.simd_level().decode():  # The suite itself runs them at this level.
        assert f"level: {level}\n" in run(sys.executable, "-m", "rawbuf", RAWBUF_SIMD=level).stdout
        return
    files = [f"tests/python/test_{name}.py" for name in ("device_bytes", "layouts", "casts")]
    # The CUDA platform stages through the same host kernels, so once is enough for it.
    options = "-q", "-p", "no:cacheprovider", "-k", "not cuda"
    run(sys.executable, "-m", "pytest", *options, *files, RAWBUF_SIMD=level)
