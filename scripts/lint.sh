#!/usr/bin/env bash
# Checks formatting, lints, types, imports and the generated files. Runs all, then lists failures.
# With --all, it also lints the variants that take builds of their own: AArch64 and the models.
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$ROOT"

failed=()

# check NAME COMMAND...
check() {
    say "$1"
    "${@:2}" || failed+=("$1")
}

# Checks the NEON code, which takes no linker. Without rustup's library for the target, builds one.
clippy_for_aarch64() (
    local options=(--lib --target aarch64-unknown-linux-gnu) lints=(-D warnings)
    if [[ ! -d $(rustc --print target-libdir "${options[@]:1}") ]]; then
        ensure_rust_source
        export RUSTC_BOOTSTRAP=1
        options+=(-Zbuild-std --target-dir "$TARGET/aarch64")
        # These fire on common code only when clippy sees inside a rebuilt standard library.
        lints+=(-A clippy::unwrap_or_default -A clippy::mem_replace_with_default)
    fi
    cargo clippy "${options[@]}" -- "${lints[@]}"
)

[[ $* == "" || $* == --all ]] || die "usage: scripts/lint.sh [--all]"
need_cargo
ensure_tools
check rustfmt cargo fmt --all --check
check clippy cargo clippy --workspace --all-targets --features rawbuf-fuzz/targets -- -D warnings
# This one sees the library as it is shipped, without the features that tests turn on.
check shipped cargo clippy --lib -- -D warnings
if [[ $* == --all ]]; then
    check aarch64 clippy_for_aarch64
    check models cargo clippy --lib --profile test --features model-check -- -D warnings
fi
check rustdoc env RUSTDOCFLAGS=-Dwarnings cargo doc --no-deps --document-private-items
check ruff-check "$TOOLS/ruff" check
check ruff-format "$TOOLS/ruff" format --check
check mypy "$TOOLS/mypy"
check imports "$TOOLS/python" scripts/imports.py
check kernels scripts/kernels.sh --check
check header scripts/header.sh --check

((${#failed[@]} == 0)) || die "these checks failed: ${failed[*]}"
say "All checks passed"
