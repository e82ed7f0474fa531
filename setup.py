"""Stops the build if a symbolic link in graphtune/ is missing: setuptools would silently omit that package."""

from pathlib import Path

from setuptools import setup

for package in ("datasets", "models", "search_spaces", "tuner"):
    if not Path("graphtune", package).is_dir():
        raise SystemExit(
            f"graphtune/{package} must be a symbolic link to ../{package}. "
            "Clone the repository with `git clone -c core.symlinks=true`"
        )

setup()
