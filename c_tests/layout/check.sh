#!/usr/bin/env bash
# usage: check.sh CARGO CC XLA_INCLUDE_DIR
# Compiles assertions about our PJRT declarations against upstream's headers.
set -euo pipefail

asserts=$("$1" run --quiet --example pjrt_asserts)
"$2" -std=c11 -Wall -Wextra -Werror -fsyntax-only -isystem "$3" -x c - <<<"$asserts"
echo "$(grep -c _Static_assert <<<"$asserts") assertions hold"
