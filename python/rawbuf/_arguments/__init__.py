"""Checks what callers pass, and puts it in the library's terms."""
