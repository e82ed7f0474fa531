"""The steps of a run, from the search to the saved model."""
