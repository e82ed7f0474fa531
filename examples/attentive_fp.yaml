# graphtune search --space examples/attentive_fp.yaml --dataset compsol
format: 1
extends: solvation
model: attentive_fp.py:Attentive
grid:
  lr: [5.0e-3, 2.0e-3]
  width: [32, 64]
