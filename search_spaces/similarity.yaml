format: 1
extends: ddi
about: How alike are two graphs?
task: regression

presets:
  quick:
    factor: 2
    settings: &narrow {dim: 32, layers: 3, fragments: 0, normalise: false, dropout: 0, redraw: 0, gate_every: 6,
                       weight_decay: 0.05, clip: 1}
    start: [{variant: cgib, lr: 5.0e-3, beta: 1.0e-4}, {variant: cgib, lr: 1.0e-3, beta: 1.0e-3}]
    trials: 4
    finals: {top: 2, repeats: 1}
  best:
    settings: *narrow
    grid:
      lr: {low: 5.0e-4, high: 8.0e-3, log: true}
      beta: {low: 1.0e-5, high: 1.0e-2, log: true}
      dim: {low: 24, high: 64}
      dropout: [0]
      redraw: [0]
    start: [{lr: 3.0e-3, beta: 1.0e-4, dim: 32, head_dim: 128}]
  # The authors' weight decay of 5e-4 is beside a batch's summed loss. Ours is its mean, so the batch size divides it.
  paper:
    settings: {encoder: gcn, dim: 100, head: mlp, epochs: 10000, schedule: constant, weight_decay: 1.0e-6,
               patience: 0}

# An epoch of these draws one pair per training graph, so they validate every so many epochs.
datasets:
  aids:
    picks: [{variant: cgib_cont, lr: 1.0e-4, beta: 1.0e-4, tau: 1.0}, {variant: cgib, lr: 1.0e-4, beta: 1.0e-3}]
    settings:
      quick: {sigmoid: true, epochs: 1200, batch_size: 256, validate_every: 150}
      best: {sigmoid: true, epochs: 3200, batch_size: 256, validate_every: 320}
      paper: {sigmoid: true, weight_decay: 1.2e-6, validate_every: 250}
  imdb:
    picks: [{variant: cgib_cont, lr: 1.0e-4, beta: 1.0e-3, tau: 1.0}, {variant: cgib, lr: 1.0e-4, beta: 1.0e-3}]
    settings:
      quick: {sigmoid: true, epochs: 250, batch_size: 128, validate_every: 50}
      best: {sigmoid: true, epochs: 500, batch_size: 128, validate_every: 50}
      paper: {sigmoid: true, batch_size: 256, weight_decay: 2.0e-6, validate_every: 250}
  openssl:
    picks: [{variant: cgib_cont, lr: 1.0e-4, beta: 1.0e-4, tau: 1.0}, {variant: cgib, lr: 1.0e-4, beta: 1.0e-6}]
    settings:
      quick: {epochs: 10, batch_size: 64}
      best: {epochs: 20, batch_size: 64}
      paper: {batch_size: 16, weight_decay: 3.1e-5, validate_every: 10}
