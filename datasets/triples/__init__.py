"""A knowledge graph's triples."""
