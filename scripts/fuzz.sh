#!/usr/bin/env bash
# Fuzzes the parsers and the relayout planner, with AddressSanitizer, overflow checks and debug
# assertions. Corpora, logs and failing inputs go under target/fuzz.
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$ROOT"

CARGO_FUZZ_VERSION=0.13.2
WORK=$TARGET/fuzz
SIMD_LEVELS=(scalar portable avx2 avx512)

usage() {
    cat <<END
usage: scripts/fuzz.sh SECONDS [TARGET...]

Runs the named targets, or all of them, for that long each, and stops at the first finding.
The targets are: $(all_targets | xargs)
END
}

all_targets() { ls fuzz/seeds; }

ensure_cargo_fuzz() {
    need_cargo
    need c++ "libFuzzer is built from source, so install a C++ compiler"
    PATH=$TARGET/cargo-fuzz/bin:$PATH
    [[ $(cargo-fuzz --version 2>/dev/null) != "cargo-fuzz $CARGO_FUZZ_VERSION" ]] || return 0
    say "Installing cargo-fuzz $CARGO_FUZZ_VERSION into target/cargo-fuzz"
    cargo install cargo-fuzz --version "$CARGO_FUZZ_VERSION" --locked --debug --force --quiet \
        --root "$TARGET/cargo-fuzz"
}

# cargo_fuzz VERB ARGUMENT... The variable lets a stable compiler use the sanitizer.
cargo_fuzz() {
    RUSTC_BOOTSTRAP=1 RUST_LIB_BACKTRACE=0 cargo fuzz "$1" --release --debug-assertions \
        --features libfuzzer --codegen-units 16 --target-dir "$WORK/build" fuzzer "${@:2}"
}

# fuzz TARGET SECONDS LABEL
fuzz() {
    local corpus=$WORK/corpus/$1 dictionary=fuzz/dictionaries/$1.dict log=$WORK/$3.log
    local options=(-max_total_time="$2" -artifact_prefix="$WORK/$3-" -print_final_stats=1)
    [[ ! -f $dictionary ]] || options+=(-dict="$dictionary")
    [[ $1 != relayout ]] || options+=(-max_len=52 -entropic_scale_per_exec_time=1)
    mkdir -p "$corpus"
    # Some options ask for more memory than exists, which must be an error and not a report.
    if ! FUZZ_TARGET=$1 ASAN_OPTIONS=allocator_may_return_null=1 \
        cargo_fuzz run "$corpus" "fuzz/seeds/$1" -- "${options[@]}" >"$log" 2>&1; then
        tail -n 60 "$log" >&2
        die "$3 failed; the whole log is ${log#"$ROOT"/}"
    fi
    say "$3: $(awk '/number_of_executed_units/ { print $2 }' "$log") inputs, no finding"
}

# A process has one SIMD level, so the levels share the time. One that the CPU lacks runs as the
# best that it has.
fuzz_relayout() {
    local level count=${#SIMD_LEVELS[@]}
    for level in "${SIMD_LEVELS[@]}"; do
        RAWBUF_SIMD=$level fuzz relayout $((($1 + count - 1) / count)) "relayout-$level"
    done
}

if [[ ! ${1:-} =~ ^[1-9][0-9]*$ ]]; then
    usage >&2
    exit 2
fi
seconds=$1
targets=("${@:2}")
((${#targets[@]})) || mapfile -t targets < <(all_targets)
for target in "${targets[@]}"; do
    [[ -d fuzz/seeds/$target ]] || die "there is no fuzz target '$target'"
done
ensure_cargo_fuzz
cargo_fuzz build
for target in "${targets[@]}"; do
    if [[ $target == relayout ]]; then
        fuzz_relayout "$seconds"
    else
        fuzz "$target" "$seconds" "$target"
    fi
done
