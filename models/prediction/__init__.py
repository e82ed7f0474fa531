"""What the saved models of all families share."""
