"""Progress, the HTML report, TensorBoard and the Optuna export."""
