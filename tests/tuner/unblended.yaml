# For tests of the search itself: the best trial is the model, and nothing trains after it.
extends: solvation
presets:
  quick: {blend: null}
