#!/usr/bin/env bash
# Writes include/rawbuf.h from the Rust source. With --check, fails if that would change it.
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$ROOT"

CBINDGEN_VERSION=0.29.4
SOURCE=src/abi/table/header/mod.rs
HEADER=include/rawbuf.h

# Sets CBINDGEN. Other versions lay the header out differently, which would read as drift.
ensure_cbindgen() {
    for CBINDGEN in cbindgen "$TARGET/cbindgen/bin/cbindgen"; do
        if [[ $("$CBINDGEN" --version 2>/dev/null) == "cbindgen $CBINDGEN_VERSION" ]]; then
            return
        fi
    done
    need_cargo
    say "Installing cbindgen $CBINDGEN_VERSION into target/cbindgen"
    # A debug build takes far less time, and is fast enough for one header.
    cargo install cbindgen --version "$CBINDGEN_VERSION" --locked --debug --force --quiet \
        --root "$TARGET/cbindgen"
}

[[ $* == "" || $* == --check ]] || die "usage: scripts/header.sh [--check]"
for input in cbindgen.toml "$SOURCE"; do
    [[ -f $input ]] || die "$input is missing"
done
ensure_cbindgen

fresh=$(mktemp)
trap 'rm -f "$fresh"' EXIT
"$CBINDGEN" --config cbindgen.toml "$SOURCE" >"$fresh"

if [[ $* == --check ]]; then
    diff -u --label "$HEADER" --label "$HEADER (generated)" "$HEADER" "$fresh" ||
        die "$HEADER differs from what $SOURCE gives: run scripts/header.sh"
elif ! cmp -s "$fresh" "$HEADER"; then
    install -D -m 644 "$fresh" "$HEADER"
    say "Wrote $HEADER"
fi
