#!/usr/bin/env bash
# Writes include/rawbuf.h from the Rust source, and its ctypes form from that. With --check, fails
# if that would change either. It also fails on a declaration without a proper comment, and on a
# slot that the index in cbindgen.toml leaves out.
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$ROOT"

CBINDGEN_VERSION=0.29.4
SOURCE=src/abi/table
HEADER=include/rawbuf.h
BINDING=python/rawbuf/_native/table.py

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

# update FILE: makes it equal to its namesake in $fresh, or with --check only compares them.
update() {
    local generated=$fresh/${1##*/}
    if [[ $mode == --check ]]; then
        diff -u --label "$1" --label "$1 (generated)" "$1" "$generated" ||
            die "$1 differs from what $SOURCE gives: run scripts/header.sh"
    elif ! cmp -s "$generated" "$1"; then
        install -D -m 644 "$generated" "$1"
        say "Wrote $1"
    fi
}

mode=$*
[[ $mode == "" || $mode == --check ]] || die "usage: scripts/header.sh [--check]"
ensure_cbindgen
python=$(find_python 11)
[[ -n $python ]] || die "found no Python 3.11 or later on PATH or in pyenv"

fresh=$(mktemp -d)
trap 'rm -rf "$fresh"' EXIT
"$python" scripts/slots.py "$SOURCE" >"$fresh/table.rs"
"$CBINDGEN" --config cbindgen.toml "$fresh/table.rs" >"$fresh/${HEADER##*/}"
"$python" scripts/binding.py "$fresh/${HEADER##*/}" >"$fresh/${BINDING##*/}"
update "$HEADER"
update "$BINDING"
"$python" scripts/header_comments.py "$HEADER"
