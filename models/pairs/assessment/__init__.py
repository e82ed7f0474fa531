"""Evaluation of a saved pair model: test scores, baselines and diagnostics."""
