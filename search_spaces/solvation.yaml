format: 1
extends: ddi
about: A property of a solute in a solvent
roles: [solute, solvent]
ordered: true
task: regression

presets:
  quick:
    settings: &narrow {shared: false, symmetric: true, dim: 40, layers: 3, head_dim: 96, fragments: 2048, radius: 0,
                       normalise: false, dropout: 0, redraw: 0, huber: 0.05, weight_decay: 0.1, clip: 1, gate_every: 6}
    start: [{variant: cgib, lr: 5.0e-3, beta: 1.0e-2}]
    examples: 135000
    steps: 32
    trials: 24
    factor: 2
    max_steps: 540
  best:
    settings: *narrow
    grid:
      lr: {low: 2.0e-3, high: 1.2e-2, log: true}
      beta: {low: 1.0e-3, high: 3.0e-2, log: true}
      dim: {low: 32, high: 64}
      layers: [2, 3]
      head_dim: [128]
      weight_decay: {low: 1.0e-2, high: 2.0e-1, log: true}
      huber: [0, 0.05]
      fragments: [0, 2048]
      radius: [0, 1, 2]
      dropout: [0]
      redraw: [0]
    start:
      - {lr: 7.0e-3, beta: 1.0e-3, dim: 48, layers: 2, weight_decay: 0.1, huber: 0.05, fragments: 0}
      - {lr: 7.0e-3, beta: 3.0e-3, dim: 48, layers: 2, weight_decay: 0.1, huber: 0.05, fragments: 2048, radius: 0}
    examples: 250000
    steps: 32
  paper:
    settings: {encoder: mpnn, shared: false, dim: 42, head: mlp, batch_size: 256}

# Many solution properties add up over a molecule's groups. Dropping inputs hides that, and wide environments overfit.
learners:
  fingerprint:
    start: [{lr: 1.0e-2, weight_decay: 0.3, input_dropout: 0, dropout: 0, width: 128, radius: 1}]

# What changes when the learners start from pre-trained weights: their architecture is fixed, and they need less training.
pretrained:
  presets:
    quick:
      settings: &weights {pretrained: solvation-1}
      start: [{variant: cgib, lr: 1.0e-3, beta: 1.0e-2}, {variant: cgib, lr: 5.0e-3, beta: 1.0e-2}]
      examples: 100000
      max_epochs: 30
      max_steps: 400
    best:
      settings: *weights
      grid: {lr: {low: 3.0e-4, high: 8.0e-3, log: true}, dim: [40], layers: [3], head_dim: [96], fragments: [2048], radius: [0]}
      start:
        - {lr: 1.0e-3, beta: 1.0e-2, weight_decay: 0.1, huber: 0.05}
        - {lr: 4.0e-3, beta: 3.0e-3, weight_decay: 0.1, huber: 0.05}
  learners:
    descriptors:
      settings: *weights
      grid: {lr: &rates [1.0e-3, 3.0e-3, 1.0e-2], width: [128]}
      start: [{lr: 3.0e-3, weight_decay: 0.1, input_dropout: 0, dropout: 0}]
    fingerprint:
      settings: *weights
      grid: {lr: *rates, width: [128], radius: [1]}
      start: [{lr: 3.0e-3, weight_decay: 0.3, input_dropout: 0, dropout: 0}]
    boosting:
      settings: *weights

datasets:
  combisolv:
    picks: [{variant: cgib_cont, lr: 5.0e-3, beta: 1.0e-6, tau: 0.5}, {variant: cgib, lr: 1.0e-3, beta: 1.0e-4}]
  freesolv:
    picks: [{variant: cgib, lr: 1.0e-3, beta: 1.0e-10}, {variant: cgib_cont, lr: 5.0e-3, beta: 1.0e-8, tau: 1.0}]
    settings: {paper: {batch_size: 32, epochs: 200}}
  compsol:
    picks: [{variant: cgib_cont, lr: 1.0e-3, beta: 1.0e-6, tau: 1.0}, {variant: cgib, lr: 1.0e-3, beta: 1.0e-8}]
  abraham:
    picks: [{variant: cgib_cont, lr: 1.0e-3, beta: 1.0e-10, tau: 1.0}, {variant: cgib, lr: 1.0e-3, beta: 1.0e-6}]
  mnsol:
    picks: [{variant: cgib_cont, lr: 1.0e-3, beta: 1.0e-6, tau: 1.0}, {variant: cgib, lr: 1.0e-3, beta: 1.0e-4}]
    settings: {paper: {batch_size: 32, epochs: 200}}
  combisolv-qm:
    pretrained: false
    settings: {quick: {epochs: 2}}
  combisolu: {}
