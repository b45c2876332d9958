#!/usr/bin/env bash
# Writes kernels/kernels.ptx from the CUDA sources, and checks that NVIDIA's assemblers take it.
# With --check, fails if that would change the file.
set -euo pipefail
source "$(dirname "$0")/env.sh"
cd "$ROOT"

PTX=kernels/kernels.ptx
NVIDIA=$TARGET/cuda/nvidia

[[ $* == "" || $* == --check ]] || die "usage: scripts/kernels.sh [--check]"
ensure_cuda_tools

fresh=$(mktemp)
trap 'rm -f "$fresh"' EXIT
"$TOOLS/python" kernels/compile.py "$NVIDIA/cuda_nvrtc/lib" >"$fresh"

if [[ $* == --check ]]; then
    cmp -s "$PTX" "$fresh" || die "$PTX differs from what its sources give: run scripts/kernels.sh"
elif ! cmp -s "$fresh" "$PTX"; then
    install -m 644 "$fresh" "$PTX"
    say "Wrote $PTX"
fi

# The 12.0 assembler stands for the oldest driver, and the 13.0 one knows the newest devices.
"$NVIDIA/cuda_nvcc/bin/ptxas" -arch=sm_90 "$PTX" -o /dev/null
for arch in sm_80 sm_90 sm_100; do
    "$NVIDIA/cu13/bin/ptxas" -arch=$arch -Werror --warn-on-spills --warn-on-local-memory-usage \
        "$PTX" -o /dev/null
done
