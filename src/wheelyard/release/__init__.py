"""The release branch cut."""
