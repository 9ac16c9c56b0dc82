"""Runs `wheelyard build` in a container or on another machine."""
