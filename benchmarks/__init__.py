"""Timings beside baselines measured in the same run (docs/speed.md)."""
