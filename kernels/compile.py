"""Compiles the kernels to PTX with NVRTC, and prints it. Usage: compile.py NVRTC_LIB_DIR"""

import ctypes
import sys
from pathlib import Path

HERE = Path(__file__).parent
# Drivers load only PTX that is no newer than themselves, so this must stay with NVRTC 12.0.
# Fused multiply-add would round differently from the CPU back end.
OPTIONS = ["--gpu-architecture=compute_75", "--std=c++17", "--fmad=false", f"-I{HERE}"]


def load_nvrtc(directory: Path) -> ctypes.CDLL:
    ctypes.CDLL(str(directory / "libnvrtc-builtins.so.12.0"), mode=ctypes.RTLD_GLOBAL)
    return ctypes.CDLL(str(directory / "libnvrtc.so.12"))


def fetch_text(nvrtc: ctypes.CDLL, program: ctypes.c_void_p, what: str) -> str:
    size = ctypes.c_size_t()
    getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    getattr(nvrtc, f"nvrtcGet{what}")(program, text)
    return text.value.decode()


def main() -> None:
    nvrtc = load_nvrtc(Path(sys.argv[1]))
    source = "".join(f'#include "{path.name}"\n' for path in sorted(HERE.glob("*.cu")))
    program = ctypes.c_void_p()
    # The program's name ends up in the PTX, so it is fixed.
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"rawbuf.cu", 0, None, None)
    options = (ctypes.c_char_p * len(OPTIONS))(*(option.encode() for option in OPTIONS))
    failed = nvrtc.nvrtcCompileProgram(program, len(options), options)
    warnings = fetch_text(nvrtc, program, "ProgramLog").strip()
    if failed or warnings:
        sys.exit(warnings or f"NVRTC failed with code {failed}")
    print(fetch_text(nvrtc, program, "PTX").rstrip())


if __name__ == "__main__":
    main()
