"""Which atoms matter to a prediction."""
