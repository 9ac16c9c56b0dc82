"""The private copy of a project that a build runs in."""
