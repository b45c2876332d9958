"""Strips what pasting adds to a name or a layout, by the same rule as the library."""


def clean(text: str) -> str:
    """The text without byte order marks, and without spaces and line ends at its ends."""
    return text.replace("\ufeff", " ").strip()
