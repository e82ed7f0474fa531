"""Networks, the training loop, the Tune trainable and saved models."""
