#!/usr/bin/env bash
# Checks formatting, lints, types, imports and the generated files. Runs all, then lists failures.
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$ROOT"

failed=()

# check NAME COMMAND...
check() {
    say "$1"
    "${@:2}" || failed+=("$1")
}

need_cargo
ensure_tools
check rustfmt cargo fmt --all --check
check clippy cargo clippy --workspace --all-targets -- -D warnings
check fuzz-targets cargo clippy --package rawbuf-fuzz --features targets -- -D warnings
check models cargo clippy --lib --profile test --features model-check -- -D warnings
check rustdoc env RUSTDOCFLAGS=-Dwarnings cargo doc --no-deps --document-private-items
check ruff-check "$TOOLS/ruff" check
check ruff-format "$TOOLS/ruff" format --check
check mypy "$TOOLS/mypy"
check imports "$TOOLS/python" scripts/imports.py
check kernels scripts/kernels.sh --check
check header scripts/header.sh --check

((${#failed[@]} == 0)) || die "these checks failed: ${failed[*]}"
say "All checks passed"
