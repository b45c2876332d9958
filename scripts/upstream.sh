#!/usr/bin/env bash
# Fetches the XLA headers that the C tests compile against into target/upstream.
set -euo pipefail
source "$(dirname "$0")/env.sh"

ensure_upstream
