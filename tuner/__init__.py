"""The command line, the search and the run directory."""
