format: 1
about: Do two drugs interact?
family: cgib
roles: [first, second]
ordered: false
task: binary

# The paper's grids (Appendix E). Only cgib_cont uses tau, so this is 35 + 105 points.
grid:
  variant: [cgib, cgib_cont]
  lr: [5.0e-3, 1.0e-3, 5.0e-4, 1.0e-4, 5.0e-5]
  beta: [1.0e-1, 1.0e-2, 1.0e-3, 1.0e-4, 1.0e-6, 1.0e-8, 1.0e-10]
  tau: [1.0, 0.5, 0.2]

presets:
  quick:
    settings: &narrow {encoder: gin, dim: 12, layers: 2, head: product, head_dim: 128, fragments: 4096, normalise: true,
                       descriptors: true, dropout: 0.1, redraw: 0.8, gate_every: 3, optimiser: muon, schedule: cosine}
    start: [{variant: cgib, lr: 5.0e-3, beta: 1.0e-2}, {variant: cgib, lr: 5.0e-3, beta: 1.0e-1}]
    examples: 200000
    trials: 24
    factor: 4  # the points at the best lr nearly tie, and with 2 most of them train to the end
    max_steps: 480
    blend: {folds: 5, enough_molecules: 150}
  best:
    settings: {<<: *narrow, gate_every: 4}
    grid:
      variant: [cgib]
      lr: {low: 3.0e-3, high: 1.5e-2, log: true}
      beta: {low: 3.0e-3, high: 1.0e-1, log: true}
      dim: {low: 8, high: 24}
      head_dim: [128, 256]
      dropout: {low: 0, high: 0.4}
      redraw: [0, 0.4, 0.8]
    picks: false
    start:
      - {lr: 7.0e-3, beta: 5.0e-2, dim: 8, head_dim: 256, dropout: 0.15, redraw: 0.8}
      - {lr: 7.0e-3, beta: 1.0e-2, dim: 12, head_dim: 256, dropout: 0.3, redraw: 0.4}
    examples: 400000
    trials: 16
    gpu_scale: 2
    grace: 0.2
    factor: 3
    finals: {top: 3, repeats: 2}
    blend: {folds: 5, trials: 6, extra_members: 8}
    members: 2
  paper:
    settings: {encoder: gin, dim: 300, layers: 3, head: linear, batch_size: 512, epochs: 500, schedule: plateau,
               patience: 50}

# Each `start` is the learner's setting under `quick`. Under `best`, or when it is the only learner, its grid is searched.
learners:
  descriptors:
    settings: &tower {optimiser: muon, schedule: cosine, redraw: 0.8, huber: 0.1}
    grid: &tower_grid
      lr: [5.0e-3, 1.0e-2, 2.0e-2]
      weight_decay: [0.03, 0.1, 0.3, 1.0]
      input_dropout: [0, 0.05, 0.1, 0.2]
      dropout: [0, 0.1, 0.3]
      width: [128, 192]
    start: [{lr: 1.0e-2, weight_decay: 0.1, input_dropout: 0, dropout: 0, width: 128}]
    examples: 800000
    steps: 16
    max_epochs: 40
    max_steps: 560
    members: 3
  fingerprint:
    settings: {<<: *tower, buckets: 2048}
    grid: {<<: *tower_grid, radius: [1, 2, 3]}
    start: [{lr: 1.0e-2, weight_decay: 0.1, input_dropout: 0.2, dropout: 0, width: 128, radius: 2}]
    examples: 400000
    steps: 16
    max_epochs: 40
    max_steps: 560
    members: 2
  boosting:
    settings: {trees: 1000}
    grid:
      lr: [0.02, 0.05, 0.1]
      leaves: [15, 31, 63, 127]
      leaf_rows: [2, 5, 10, 20]
      feature_share: [0.1, 0.2, 0.4]
    start: [{lr: 0.05, leaves: 63, leaf_rows: 5, feature_share: 0.2}]
  model:  # what a user's own network inherits
    settings: {optimiser: muon, schedule: cosine, weight_decay: 0.05, clip: 1, redraw: 0.8}
    grid: {lr: [5.0e-3, 2.0e-3, 1.0e-3, 3.0e-4]}
    start: [{lr: 2.0e-3}]
    examples: 150000

datasets:
  chchminer:
    picks: [{variant: cgib_cont, lr: 5.0e-4, beta: 1.0e-3, tau: 0.2}, {variant: cgib, lr: 5.0e-4, beta: 1.0e-4}]
    cold_picks: [{variant: cgib_cont, lr: 5.0e-4, beta: 1.0e-4, tau: 1.0}, {variant: cgib, lr: 5.0e-4, beta: 1.0e-4}]
  zhangddi:
    picks: [{variant: cgib, lr: 5.0e-4, beta: 1.0e-3}, {variant: cgib_cont, lr: 5.0e-4, beta: 1.0e-3, tau: 0.5}]
    cold_picks: [{variant: cgib_cont, lr: 5.0e-4, beta: 1.0e-4, tau: 1.0}, {variant: cgib, lr: 5.0e-5, beta: 1.0e-4}]
  demo:
    settings: {quick: {epochs: 10, batch_size: 128, gate_every: 1}}
