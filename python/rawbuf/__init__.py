"""Byte-level access to XLA device memory."""

from rawbuf._error import Error
from rawbuf._paths import include_dir, library_path
from rawbuf._plugin import initialize

__all__ = ["Error", "include_dir", "initialize", "library_path"]
