"""Reads pasted text as the library does."""


def clean(text: str) -> str:
    """The text without byte order marks, and without spaces and line ends at its ends."""
    return text.replace("\ufeff", " ").strip()
