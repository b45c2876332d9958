"""Memory that is shared between processes and hosts."""
