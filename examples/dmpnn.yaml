# graphtune search --space examples/dmpnn.yaml --dataset compsol
format: 1
extends: solvation
model: dmpnn.py:Dmpnn
grid:
  lr: [5.0e-3, 2.0e-3]
  width: [64, 128]
