"""Metrics, calibration and comparison with baselines."""
