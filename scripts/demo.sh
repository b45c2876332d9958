#!/usr/bin/env bash
# Runs examples/demo.py in stock JAX, and installs what it lacks under target/.
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$ROOT"

(($# == 0)) || die "usage: scripts/demo.sh"
run_with_jax examples/demo.py
