"""The run directory: its manifest, trial logs and checkpoints."""
