"""The contract of a pair learner, and all learners but CGIB."""
