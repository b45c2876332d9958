"""Events, and what work in flight keeps alive."""
