"""Files that derive from the config."""
