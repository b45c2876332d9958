#!/usr/bin/env bash
# Checks rawbuf on this machine's GPU and prints one table. It runs from the bundle that
# scripts/gpu-check.sh makes, and writes only to results/ beside itself.
#
#   run.sh                    PYTHON names an interpreter that has JAX; the default is python3
#   run.sh --rehearse FAKE    the same steps, small, on the fake driver at that absolute path
set -uo pipefail
cd "$(dirname "$0")" || exit

# Leaves time within eight minutes to stop the last step and print.
DEADLINE=450
ROWS=results/rows.tsv
PYTHON=${PYTHON:-python3}
export LD_LIBRARY_PATH=$PWD/python/rawbuf${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

die() {
    echo "error: $*" >&2
    exit 1
}

row() { printf '%s\t%s\t%s\n' "$@" >>"$ROWS"; }

# allowance SECONDS: prints as many of them as the deadline leaves, and fails if that is none.
allowance() {
    local left=$((DEADLINE - SECONDS))
    ((left > 0)) && echo $((left < $1 ? left : $1))
}

# suite NAME SECONDS PATTERN PROGRAM [WRAPPER...]: one row for the cases that match.
suite() {
    local name=$1 program=bin/$4 logs=results/${1// /-} cases limit jobs
    echo "== $name" >&2
    limit=$(allowance "$2") || { row "NOT RUN" "$name" "out of time" && return; }
    cases=$("$program" --list | grep -E "$3") || { row FAILED "$name" "has no cases" && return; }
    mkdir -p "$logs" && : >"$logs.status"
    # Each process takes a context of the GPU, and most of its time goes to starting that.
    jobs=$(($(nproc) < 8 ? $(nproc) : 8))
    # shellcheck disable=SC2016
    timeout -k 5 "$limit" xargs -P "$jobs" -I '{}' bash -c \
        'timeout --foreground -k 5 60 "${@:3}" cuda "$2" >"$1/$2" 2>&1; echo "$? $2" >>"$1.status"' \
        - "$logs" '{}' "${@:5}" "$program" <<<"$cases"
    awk -v name="$name" -v logs="$logs" -v total="$(wc -l <<<"$cases")" -v OFS='\t' '
        $1 == 0 { passed++; next }
        $1 == 77 { skipped++; next }
        failed++ < 10 { getline why <(logs "/" $2); print "FAILED", $2, "status " $1 ": " why; why = "" }
        END {
            counts = sprintf("%d passed, %d skipped, %d failed", passed, skipped, failed)
            if (NR < total) counts = counts ", " (total - NR) " out of time"
            print failed ? "FAILED" : NR < total ? "NOT RUN" : "ok", name, counts
        }' "$logs.status" >>"$ROWS"
}

# step NAME SECONDS COMMAND...: for a command that prints its own rows.
step() {
    local log=results/${1// /-}.log limit
    echo "== $1" >&2
    limit=$(allowance "$2") || { row "NOT RUN" "$1" "out of time" && return; }
    timeout -k 5 "$limit" "${@:3}" >>"$ROWS" 2>"$log" ||
        row FAILED "$1" "status $?: $(tail -n 1 "$log")"
}

bench() {
    local name
    for name in $(bin/cuda_bench --list | grep "^$1"); do
        step "$name" 60 bin/cuda_bench cuda "$name"
    done
}

sweep_threads() {
    local threads
    for threads in 1 4 16; do
        row "" "with RAWBUF_THREADS=$threads:" ""
        step "$threads threads" 30 env RAWBUF_THREADS=$threads \
            bin/cuda_bench cuda target_pageable_copies
    done
}

beside_jax() {
    if "$PYTHON" -c 'import jax' 2>/dev/null; then
        step JAX 90 env -u JAX_PLATFORMS XLA_PYTHON_CLIENT_PREALLOCATE=false PYTHONPATH=python \
            "$PYTHON" python/beside_jax.py
    else
        row skipped JAX "$PYTHON has no JAX, so nothing was run beside it: set PYTHON"
    fi
}

# sanitize TOOL PATTERN. The back end expects some driver calls to fail, so those are no errors.
sanitize() {
    local sanitizer=(sanitizer/lib/compute-sanitizer --tool "$1" --error-exitcode 9)
    sanitizer+=(--report-api-errors no)
    if [[ ! -v GPU_CHECK_REHEARSAL ]]; then
        suite "compute-sanitizer $1" 60 "$2" conformance "${sanitizer[@]}"
    elif "${sanitizer[@]}" --version >/dev/null && bin/conformance --list | grep -E "$2" >/dev/null; then
        row skipped "compute-sanitizer $1" "it starts, but has no GPU to attach to"
    else
        row FAILED "compute-sanitizer $1" "it cannot start, or has no cases"
    fi
}

print_table() {
    echo "$heading"
    awk -F '\t' '
        NR == FNR { if (length($2) > width) width = length($2); next }
        { printf "%-8s %-" width "s  %s\n", $1, $2, $3 }' "$ROWS" "$ROWS"
    echo "$heading; $SECONDS s"
}

# Settings that were left in the environment would change what is measured.
unset GPU_CHECK_REHEARSAL "${!RAWBUF_@}"
if [[ $# == 2 && $1 == --rehearse ]]; then
    export GPU_CHECK_REHEARSAL=1 RAWBUF_CUDA_DRIVER=$2
elif (($#)); then
    die "usage: run.sh [--rehearse FAKE_DRIVER]"
fi

device=$(timeout 60 bin/cuda_bench cuda describe) || die "found no GPU to check"
if [[ -v GPU_CHECK_REHEARSAL ]]; then
    heading="REHEARSAL ON THE FAKE DRIVER, NO GPU: $device"
elif [[ ${device,,} == *fake* ]]; then
    die "libcuda.so.1 is the fake driver ($device), which is no GPU"
else
    release=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader 2>/dev/null | head -n 1)
    heading="$device${release:+, release $release}"
fi
heading+="; rawbuf $(<REVISION)"
rm -rf results && mkdir results || die "cannot write to $PWD/results"

suite "driver contract" 60 . cuda_contract
suite handover 30 . cuda_handover
suite conformance 180 . conformance
bench large
beside_jax
sanitize memcheck '^(redzones_catch|report_has|huge_batch|batch_mixes|batch_of)|fill'
sanitize racecheck '^report_'
sanitize synccheck '^report_'
bench target
bench sweep
sweep_threads

print_table | tee results/table.txt
! grep -qE '^(FAILED|NOT RUN)' "$ROWS"
