"""Steering CI and releases."""
