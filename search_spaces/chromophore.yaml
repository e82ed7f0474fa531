format: 1
extends: solvation
about: An optical property of a chromophore in a solvent
roles: [chromophore, solvent]
pretrained: false

presets:
  quick:
    settings: &dyes {dim: 32, layers: 3, head_dim: 128, fragments: 8192, radius: 2, normalise: true, huber: 0, weight_decay: 0}
    start: [{variant: cgib, lr: 5.0e-3, beta: 1.0e-3}]
    examples: 150000
  best:
    settings: *dyes
    grid: {layers: [3, 4], fragments: [8192, 16384], radius: [2], dropout: {low: 0, high: 0.2}}
    start:
      - {lr: 4.0e-3, beta: 3.0e-3, dim: 32, layers: 3, weight_decay: 0.03, huber: 0, fragments: 8192, dropout: 0}
      - {lr: 4.0e-3, beta: 3.0e-3, dim: 40, layers: 4, weight_decay: 0.1, huber: 0, fragments: 8192, dropout: 0.05}
    examples: 300000
  paper:
    settings: {dim: 52}

learners:
  fingerprint:
    settings: {buckets: 8192}
    start: [{lr: 1.0e-2, weight_decay: 0.1, input_dropout: 0.05, dropout: 0, width: 128, radius: 2}]

datasets:
  absorption:
    picks: [{variant: cgib, lr: 5.0e-3, beta: 1.0e-3}, {variant: cgib_cont, lr: 5.0e-3, beta: 1.0e-1, tau: 1.0}]
  emission:
    picks: [{variant: cgib_cont, lr: 5.0e-3, beta: 1.0e-2, tau: 1.0}, {variant: cgib, lr: 5.0e-3, beta: 1.0e-1}]
  lifetime:
    picks: [{variant: cgib_cont, lr: 1.0e-3, beta: 1.0e-6, tau: 1.0}, {variant: cgib, lr: 5.0e-3, beta: 1.0e-6}]
  optical: {}
