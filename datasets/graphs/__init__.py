"""Molecules and other graphs as arrays."""
