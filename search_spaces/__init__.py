"""One YAML file per search space, and the schema that loads them."""
