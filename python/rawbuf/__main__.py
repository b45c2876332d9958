"""`python -m rawbuf` describes the installation and the devices."""

import sys

import rawbuf
from rawbuf._interop.jax_plugin import why_cuda_is_unavailable
from rawbuf._native.library import api


def main() -> None:
    print(f"rawbuf {api.library_version.decode()}")
    print(f"library: {rawbuf.library_path()}")
    print(f"headers: {rawbuf.include_dir()}")
    print(f"SIMD level: {api.simd_level().decode()}")
    print("devices:")
    for device in rawbuf.devices():
        print(f"  {device.name} ({device.model})")
    if reason := why_cuda_is_unavailable():
        print(f"CUDA is unavailable: {reason}")


if __name__ == "__main__":
    try:
        main()
    except rawbuf.Error as error:
        sys.exit(f"rawbuf: {error}")
