#!/usr/bin/env bash
# usage: check.sh CARGO CC pjrt|xla_ffi|dlpack INCLUDE_DIR
# Compiles assertions about our declarations of an interface against its own headers.
set -euo pipefail

asserts=$("$1" run --quiet --example layout_asserts "$3")
"$2" -std=c11 -Wall -Wextra -Werror -fsyntax-only -isystem "$4" -x c - <<<"$asserts"
echo "$(grep -c _Static_assert <<<"$asserts") assertions hold"
