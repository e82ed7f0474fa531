"""Search options, planning, sampling, pruning and the time budget."""
