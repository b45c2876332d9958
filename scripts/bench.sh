#!/usr/bin/env bash
# Runs the benchmarks against stock JAX, and installs what they lack under target/. See --help.
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$ROOT"

ensure_valgrind
run_with_jax -m benches "$@"
