#!/usr/bin/env bash
# Runs the tests, and installs what they lack under target/.
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$ROOT"

BUILD=$TARGET/cmake
USUAL_STAGES=(rust c driver python cuda_jax package)
# The models come last, because their build replaces the library that the other stages share.
SLOW_STAGES=(schedules nvidia rehearsal valgrind older sources lints models)
# The CTest cases in which the fake driver runs work at once or at random, and not late.
OTHER_SCHEDULES='^cuda-(eager|random)|[.](eager|random)$'
# How many runs of pytest share the files. Each pays for starting JAX, but short ones pack better.
PYTEST_RUNS=12
ran=()

usage() {
    cat <<'END'
usage: scripts/test.sh [STAGE...]

Runs the named stages, and stops at the first that fails. With no name, it runs these:
  rust       the Rust tests of the workspace
  c          the CTest suite
  driver     the CUDA back end against NVIDIA's own header, and with no driver
  python     tests/python, with the newest JAX
  cuda_jax   tests/cuda_jax, under stock CUDA JAX on the fake driver
  package    a pip install of the wheel

The stage `release` runs those, and then these:
  schedules  the C cases and the copy kernel on the fake driver's other schedules
  nvidia     the CUDA back end against NVIDIA's own driver libraries
  rehearsal  the hardware check, under stock CUDA JAX on the fake driver
  valgrind   the C cases under Valgrind, and how instructions and memory grow with the input
  older      tests/python, with the older JAX
  sources    pip installs of the source distribution and a git URL
  lints      every lint, with clippy for AArch64 and for the models
  models     events, holds and the pool under a model checker

Only by name:
  large      every operation on whole buffers past 4 GiB, which needs 10 GiB of memory
END
}

# Builds the C tests, then passes its arguments to ctest.
run_ctest() {
    need_cargo
    ensure_tools
    ensure_nixl
    "$TOOLS/cmake" -S . -B "$BUILD" --log-level=WARNING
    "$TOOLS/cmake" --build "$BUILD" --parallel "$(nproc)"
    "$TOOLS/ctest" --test-dir "$BUILD" --parallel "$(nproc)" --output-on-failure \
        --no-tests=error "$@"
}

stage_rust() {
    need_cargo
    ensure_nixl
    cargo test --workspace
    cargo test --workspace --test soak -- --ignored
    ran+=("Rust")
}

stage_models() {
    need_cargo
    # Optimising the crate once more would take longer than it saves.
    RAWBUF_THREADS=2 cargo test --lib --features model-check \
        --config profile.dev.package.pjrt-rawbuf.opt-level=0 models:: -- --nocapture --test-threads 1
    ran+=("the models")
}

stage_c() {
    run_ctest --exclude-regex "$OTHER_SCHEDULES"
    ran+=("CTest")
}

stage_schedules() {
    run_ctest --tests-regex "$OTHER_SCHEDULES"
    cargo test --workspace --test cuda boxes::other_drivers -- --ignored
    ran+=("the fake driver's other schedules")
}

run_real_driver_test() {
    need_cargo
    cargo test --quiet --workspace --test api -- --ignored --nocapture "real_driver::$1"
}

stage_driver() {
    ensure_cuda_tools
    run_real_driver_test header_agrees
    RAWBUF_CUDA_DRIVER=$TARGET/absent.so run_real_driver_test missing_library
    ran+=("cuda.h, and no driver")
}

stage_nvidia() {
    local library
    if [[ $(uname -m) != x86_64 ]]; then
        say "The pinned driver libraries are for x86-64: leaving them out"
        return
    fi
    ensure_drivers
    for library in "$TARGET"/driver-*/cuda-compat/libcuda.so.1; do
        RAWBUF_CUDA_DRIVER=$library run_real_driver_test library_has_every_function
    done
    ran+=("NVIDIA's driver libraries")
}

stage_valgrind() {
    ensure_valgrind
    run_ctest --build-config Valgrind --label-regex valgrind
    ran+=("Valgrind")
}

# deal PYTHON FILE...: shares the files among runs, and prints each run's interpreter and files.
deal() {
    local files=("${@:2}") runs=() index
    for index in "${!files[@]}"; do
        runs[index % PYTEST_RUNS]+=" ${files[index]}"
    done
    for index in "${!runs[@]}"; do
        printf '%s\0%s\0' "$1" "${runs[index]}"
    done
}

# Does the runs that it reads, one on each core. Each prints its log when it ends.
run_pytest() {
    rm -rf "$TARGET/pytest" && mkdir "$TARGET/pytest"
    # shellcheck disable=SC2016
    xargs -0 -n 2 -P "$(nproc)" bash -c '
        log=$0/$$.log
        "$1" -m pytest -ra --durations=5 -p no:cacheprovider $2 >"$log" 2>&1
        status=$?
        flock "$0" cat "$log"
        ((status == 0))' "$TARGET/pytest" || die "the Python tests failed: see target/pytest"
}

# prepare_python PYTHON
prepare_python() {
    ensure_model
    ensure_nixl
    build_release
    # The tests start hundreds of processes, and Python may be set to cache no bytecode.
    "$1" -m compileall -q python
}

# NIXL cannot load beside conda's PyTorch, so only the files that use PyTorch run where it is.
stage_python() {
    local uses_torch='importorskip\("torch"|import torch' with without
    ensure_jax
    prepare_python "$JAX_PYTHON"
    mapfile -t with < <(grep -lE "$uses_torch" tests/python/test_*.py)
    mapfile -t without < <(grep -LE "$uses_torch" tests/python/test_*.py)
    run_pytest < <(
        PYTEST_RUNS=1 deal "$TORCH_PYTHON" "${with[@]}"
        deal "$JAX_PYTHON" "${without[@]}"
    )
    if [[ $TORCH_PYTHON != "$JAX_PYTHON" ]] &&
        grep -hE "^SKIPPED .*: .*(PyTorch|'torch'|NIXL's wheel)" "$TARGET"/pytest/*.log; then
        die "those tests ran nowhere: keep tests of PyTorch and tests of agents in separate files"
    fi
    ran+=("$(describe_jax "$JAX_PYTHON")")
}

stage_cuda_jax() {
    if ! ensure_cuda_jax; then
        say "CUDA JAX needs Python 3.12 or later: leaving it out"
        return
    fi
    ensure_cuda_tools
    build_release
    RAWBUF_CUDA_DRIVER=$TARGET/release/libfake_cuda.so FAKE_CUDA_DEVICES=2 \
        run_pytest < <(deal scripts/cuda-jax.sh tests/cuda_jax/test_*.py)
    ran+=("stock CUDA JAX on the fake driver")
}

stage_rehearsal() {
    scripts/gpu-check.sh --rehearse
    ran+=("the hardware check, on the fake driver")
}

stage_older() {
    local python=$TARGET/venv-3.11/bin/python files
    ensure_jax_venv 3.11 || die "the older JAX needs Python 3.11, on PATH or in pyenv"
    prepare_python "$python"
    # These test the host's kernels, which no version of JAX changes.
    mapfile -t files < <(printf '%s\n' tests/python/test_*.py | grep -vE 'test_(layouts|simd_levels)')
    run_pytest < <(deal "$python" "${files[@]}")
    ran+=("$(describe_jax "$python")")
}

stage_large() {
    run_ctest --build-config Large --label-regex large --verbose
    run_with_jax -m pytest -ra tests/python/whole_arrays.py
    ran+=("buffers past 4 GiB")
}

stage_package() {
    tests/package/run.sh wheel
    ran+=("the wheel")
}

stage_sources() {
    tests/package/run.sh sources
    ran+=("the source distribution and a git URL")
}

stage_lints() {
    scripts/lint.sh --all
    ran+=("every lint")
}

stage_release() { run_stages "${USUAL_STAGES[@]}" "${SLOW_STAGES[@]}"; }

run_stages() {
    local stage
    for stage in "$@"; do
        [[ $stage == rust || $stage == release ]] || wait
        say "Stage: $stage, after $SECONDS s"
        "stage_$stage"
    done
}

# Later stages need these, and the Rust tests leave a core idle. They redo and report what fails here.
prepare_later_stages() {
    ensure_tools
    (ensure_jax && ensure_model && ensure_cuda_jax) >/dev/null 2>&1 &
    (build_release && ensure_upstream && ensure_dlpack) >/dev/null 2>&1 &
}

for stage in "$@"; do
    if [[ $stage == -h || $stage == --help ]]; then
        usage
        exit
    elif ! declare -F "stage_$stage" >/dev/null; then
        usage >&2
        die "there is no stage '$stage'"
    fi
done
trap wait EXIT
[[ $* != "" && $* != release ]] || prepare_later_stages
(($#)) || set -- "${USUAL_STAGES[@]}"
run_stages "$@"
printf '== Passed: %s\n' "${ran[@]}"
say "It took $SECONDS s"
