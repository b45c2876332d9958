"""The examples and the benchmarks, which check their own results."""

import functools
import json
import re
import sys
import warnings

import jax
import numpy as np
import safetensors.numpy
from benches import models
from examples import load_safetensors as example
from processes import MODEL, published_model, run


def run_example(name, *arguments):
    # Users have no 64-bit types unless they ask for them.
    return run(sys.executable, f"examples/{name}.py", *arguments, JAX_ENABLE_X64="0").stdout


def test_the_demo_shows_the_main_job():
    # The script takes the newest JAX, so any other has to run the demo directly.
    is_newest = sys.version_info >= (3, 12)
    child = run("scripts/demo.sh") if is_newest else run(sys.executable, "examples/demo.py")
    assert re.search(
        r"device_put: .* ms\n.*put: .* ms\n.*assign: .* ms.*\n.*never moved", child.stdout
    )
    if is_newest:
        assert child.stdout.startswith("abcdabc\n")
        assert ("(30, 576, 960) bfloat16" in child.stdout) == (MODEL.parent / ".stamp").exists()
    assert "[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]]" in child.stdout
    assert "[-8, -1, 1, 2, 3, 4, -2, 5]" in child.stdout
    assert re.search(r"out.*right|right.*out", child.stdout)
    assert len(re.findall(r"\d\.\d +\d+\.\d +\d+\.\dx\n", child.stdout)) == 3


def test_two_samplers_follow_a_trainer():
    assert run_example("sync_weights").count("reached version 40") == 2


def test_a_kv_cache_is_offloaded_and_restored():
    assert "as if it had never left" in run_example("kv_offload")


def test_a_request_moves_from_a_prefill_process_to_a_decode_process():
    output = run_example("prefill_decode")
    tokens = re.search(r"Decoded \[(.*)\], the same tokens as a single process", output)[1]
    assert len(set(tokens.split(", "))) > 3


def test_a_published_model_is_loaded_and_continues_a_prompt():
    output = run_example("load_safetensors", published_model())
    assert "Loaded qkv as bfloat16[30,576,1728] on 4 devices" in output
    assert "The capital of France is Paris" in output


def test_the_examples_logits_match_those_from_numpys_layout(tmp_path):
    folder = next(MODEL.glob("snapshots/*/model.safetensors"), tmp_path / "none").parent
    if folder == tmp_path:
        warnings.warn("SmolLM2 could not be fetched, so this uses a made-up Llama", stacklevel=1)
        models.Llama(layers=2, vocabulary=512).write(folder)
    config = json.loads((folder / "config.json").read_bytes())
    ours = example.load(folder, config)
    tree = example.arrange(safetensors.numpy.load_file(folder / "model.safetensors"), config, np)
    theirs = jax.device_put(tree, jax.tree.map(lambda it: it.sharding, ours))
    logits = jax.jit(functools.partial(example.logits, config))
    with jax.enable_x64(False):
        found, expected = (np.asarray(logits(it, np.arange(4))) for it in (ours, theirs))
    assert np.array_equal(found, expected)
    assert found.std() > 0


def test_the_picker_rejects_the_faulty_kernels_and_takes_the_fastest_of_the_rest():
    output = run_example("pick_kernel")
    assert re.search(r"rounds_up: rejected: .*result 0 .*20 bytes written on the right", output)
    assert "rounds_down: rejected: 3 of 100003 values differ" in output
    times = {name: float(time) for name, time in re.findall(r"(\w+): ([\d.]+) us", output)}
    assert set(times) == {"blocked", "whole"}
    assert times[output.split()[-1]] == min(times.values())


SHAPE = "complex128[4,10,11,19,15,13] to [5,3,2,0,1,4]"
# By the words that choose them: the name of each row, and how many contenders it times.
ROWS = {
    ("256 BYTES", "contig"): [("contiguous, 64 MiB", 5), ("256 bytes", 2)],
    ("live array",): [("4096 ranges of 4 KiB, shuffled", 3), ("4 KiB through an open alias", 2)],
    (SHAPE,): [(SHAPE, 3), (SHAPE, 2), (SHAPE, 3)],  # Both ways, and at each level.
    ("native: guards",): [("redzone check, 8 MiB a side", 2)],  # It builds a C program.
}


def test_the_benchmark_runs_the_rows_that_it_is_asked_for():
    words = [word for some in ROWS for word in some]
    output = run(sys.executable, "-m", "benches", "--rounds=1", *words).stdout
    rows = re.findall(r"^\|.*%.*", output, re.MULTILINE)
    found = [(row.split("|")[1].strip(), row.count("%")) for row in rows]
    assert sorted(found) == sorted(row for some in ROWS.values() for row in some)
