"""Finds the library and its headers: in the installed package, or else in the checkout."""

from pathlib import Path

from rawbuf._native.error import Error
from rawbuf._native.table import Code

_PACKAGE = Path(__file__).resolve().parent.parent


def library_path() -> str:
    """The absolute path of librawbuf.so, which is also the PJRT plugin."""
    return str(_find("librawbuf.so", "target/release/librawbuf.so"))


def include_dir() -> str:
    """The absolute path of the directory that holds rawbuf.h."""
    return str(_find("include/rawbuf.h", "include/rawbuf.h").parent)


def _find(in_package: str, in_checkout: str) -> Path:
    installed, built = _PACKAGE / in_package, _PACKAGE.parent.parent / in_checkout
    for path in installed, built:
        if path.is_file():
            return path
    raise Error(
        Code.NOT_FOUND,
        f"found neither {installed} nor {built}: reinstall pjrt-rawbuf or, in a checkout, run "
        "`cargo build --release`",
    )
