"""Predicting what two molecules do together, with any learner or a blend of several."""
