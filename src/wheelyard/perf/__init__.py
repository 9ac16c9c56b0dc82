"""The performance gate."""
