"""RPM specs and packages."""
