"""Ray clusters: starting a private one, joining one, watching its nodes, and sending jobs to its head."""
