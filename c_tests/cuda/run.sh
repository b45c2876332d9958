#!/usr/bin/env bash
# Checks rawbuf on this machine's GPU and prints one table. It runs from the bundle that
# scripts/gpu-check.sh makes, and writes only to results/ beside itself.
#
#   run.sh                    PYTHON names the interpreter for jobs.py; the default is python3
#   run.sh --rehearse FAKE    the same steps, small, on the fake driver at that absolute path
set -uo pipefail
cd "$(dirname "$0")" || exit

# Leaves time within ten minutes to stop the last step and print.
DEADLINE=560
export SANITIZER_FOUND=9
ROWS=results/rows.tsv
PYTHON=${PYTHON:-python3}
export LD_LIBRARY_PATH=$PWD/python/rawbuf${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}

die() {
    echo "error: $*" >&2
    exit 1
}

# Rows are shown as they come, in case the run is cut short.
keep_rows() { tee -a "$ROWS" >&2; }

row() { printf '%s\t%s\t%s\n' "$@" | keep_rows; }

# allowance SECONDS: prints as many of them as the deadline leaves, and fails if that is none.
allowance() {
    local left=$((DEADLINE - SECONDS))
    ((left > 0)) && echo $((left < $1 ? left : $1))
}

# run_alone LOGS PROGRAM CASE [WRAPPER...]
run_alone() {
    timeout --foreground -k 5 60 "${@:4}" "bin/$2" cuda "$3" >"$1/$3" 2>&1
    echo "$? $3" >>"$1.status"
}

# run_together LOGS [WRAPPER...]: runs the conformance cases on its input in as few processes as it
# can. One that ends its process is run alone, which decides, since a case may need a new process.
run_together() {
    local cases started status count log=$1/together-$BASHPID
    mapfile -t cases
    while ((${#cases[@]})); do
        : >"$log.started"
        "${@:2}" bin/one_context bin/libconformance_module.so "$log.started" "${cases[@]}" >>"$log" 2>&1
        status=$?
        mapfile -t started <"$log.started"
        count=$((${#started[@]} ? ${#started[@]} : 1))
        if ((status == SANITIZER_FOUND)); then
            printf "$status %s\n" "${log##*/}" >>"$1.status"
        fi
        printf '%s\n' "${cases[@]:0:count-1}" | sed '/^$/d; s/^/0 /' >>"$1.status"
        if ((status == 0 || status == 77)); then
            echo "$status ${cases[count-1]}" >>"$1.status"
        else
            run_alone "$1" conformance "${cases[count-1]}" "${@:2}"
        fi
        cases=("${cases[@]:count}")
    done
}

# run_cases LOGS PROGRAM [WRAPPER...]: the cases on its input, a few processes at a time.
run_cases() {
    local cases part parts=$(($(nproc) < 4 ? $(nproc) : 4)) name
    cases=$(cat)
    for ((part = 0; part < parts; part++)); do
        awk "NR % $parts == $part" <<<"$cases" | if [[ $2 == conformance ]]; then
            run_together "$1" "${@:3}"
        else
            while read -r name; do run_alone "$1" "$2" "$name" "${@:3}"; done
        fi &
    done
    wait
}
export -f run_alone run_together run_cases

# suite NAME SECONDS PATTERN PROGRAM [WRAPPER...]: one row for the cases that match.
suite() {
    local name=$1 logs=results/${1// /-} cases limit
    echo "== $name" >&2
    limit=$(allowance "$2") || { row "NOT RUN" "$name" "out of time" && return; }
    cases=$("bin/$4" --list | grep -E "$3") || { row FAILED "$name" "has no cases" && return; }
    mkdir -p "$logs" && : >"$logs.status"
    timeout -k 5 "$limit" bash -c 'run_cases "$@"' - "$logs" "${@:4}" <<<"$cases"
    awk -v name="$name" -v logs="$logs" -v total="$(wc -l <<<"$cases")" -v OFS='\t' '
        $1 == 0 { passed++; next }
        $1 == 77 { skipped++; next }
        failed++ < 10 { print "FAILED", $2, "status " $1; print logs "/" $2 >>"results/failed" }
        END {
            counts = sprintf("%d passed, %d skipped, %d failed", passed, skipped, failed)
            if (NR < total) counts = counts ", " (total - NR) " out of time"
            print failed ? "FAILED" : NR < total ? "NOT RUN" : "ok", name, counts
        }' "$logs.status" | keep_rows
}

# step NAME SECONDS COMMAND...: for a command that prints its own rows.
step() {
    local log=results/${1// /-}.log limit
    echo "== $1" >&2
    limit=$(allowance "$2") || { row "NOT RUN" "$1" "out of time" && return; }
    timeout -k 5 "$limit" "${@:3}" 2>"$log" | tee "$log.rows" | keep_rows ||
        row FAILED "$1" "status ${PIPESTATUS[0]}" 2>>"$log.rows"
    ! grep -q ^FAILED "$log.rows" || echo "$log" >>results/failed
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

# A crash in one process loses only the jobs that share it.
jobs_in_python() {
    step "$1" "$2" env -u JAX_PLATFORMS XLA_PYTHON_CLIENT_PREALLOCATE=false PYTHONPATH=python \
        PLANTED_LIBRARY="$PWD/bin/libplanted.so" "$PYTHON" -X faulthandler python/jobs.py "${@:3}"
}

# sanitize TOOL PATTERN. The back end expects some driver calls to fail, so those are no errors.
sanitize() {
    local sanitizer
    sanitizer=$(PATH=$PATH:${CUDA_HOME:-/usr/local/cuda}/bin command -v compute-sanitizer)
    if [[ -v GPU_CHECK_REHEARSAL ]]; then
        suite "the cases for $1" 60 "$2" conformance env
    elif [[ -z $sanitizer ]]; then
        row "NOT RUN" "compute-sanitizer $1" "it is not on PATH or in CUDA_HOME/bin"
    else
        suite "compute-sanitizer $1" 40 "$2" conformance "$sanitizer" --tool "$1" \
            --error-exitcode $SANITIZER_FOUND --report-api-errors no
    fi
}

print_failures() {
    local log
    for log in $(cat results/failed); do
        echo "---- the end of $log"
        tail -n 80 "$log" | cut -c -400
    done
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
rm -rf results && mkdir results && : >results/failed || die "cannot write to $PWD/results"

jobs_in_python "moving arrays" 100 put assign get load_and_save
jobs_in_python "caches and aliases" 80 block_pool aliases dlpack own_platform
jobs_in_python "the switch" 40 switch
suite "driver contract" 30 . cuda_contract
suite handover 20 . cuda_handover
suite conformance 120 . conformance
bench latency
jobs_in_python "what only hardware tells" 100 stalls allocators
bench large
sanitize memcheck '^(redzones_catch|report_has|huge_batch|batch_mixes|batch_of)|fill'
sanitize racecheck '^report_'
sanitize synccheck '^report_'
bench target
bench sweep
sweep_threads

print_failures
print_table | tee results/table.txt
! grep -qE '^(FAILED|NOT RUN)' "$ROWS"
