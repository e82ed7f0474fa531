"""Layers and an optimiser that the families share."""
