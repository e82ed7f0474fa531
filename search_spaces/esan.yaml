format: 1
about: A property of one molecule or graph, from a bag of its subgraphs
family: esan
single: true

grid:
  variant: [ds, dss]
  policy: [ego_plus, ego, node_deleted, edge_deleted]
  fraction: [0.05, 0.2, 0.5, 1.0]
  lr: [3.0e-3, 1.0e-3, 1.0e-4]

presets:
  quick:
    settings: &narrow {dim: 48, layers: 3, dropout: 0.2, optimiser: muon, schedule: cosine, weight_decay: 0.05}
    start:
      - {variant: dss, policy: ego_plus, fraction: 0.2, lr: 3.0e-3}
      - {variant: ds, policy: ego_plus, fraction: 1.0, lr: 3.0e-3}
    examples: 75000
    trials: 4
    grace: 0.2
    blend: {folds: 5, enough_molecules: 1000}
  best:
    settings: *narrow
    grid:
      fraction: [0.2, 0.5, 1.0]
      lr: {low: 1.0e-3, high: 1.0e-2, log: true}
      dim: {low: 32, high: 96}
      layers: [3, 4, 5]
      dropout: {low: 0, high: 0.5}
    start: [{variant: dss, policy: ego_plus, fraction: 0.2, lr: 3.0e-3, dim: 64, layers: 4, dropout: 0.2}]
    examples: 150000
    trials: 12
    grace: 0.2
    finals: {top: 3, repeats: 2}
    blend: {folds: 5, trials: 6, extra_members: 8}
    members: 2
  paper:
    settings: {dim: 300, layers: 5, dropout: 0.5, batch_size: 32, epochs: 100, schedule: constant}
    grid: {lr: [1.0e-3, 1.0e-4]}
    start: [{variant: dss, policy: ego_plus, fraction: 1.0, lr: 1.0e-3}]

learners:
  descriptors:
    settings: &tower {optimiser: muon, schedule: cosine, huber: 0.1}
    grid: &tower_grid
      lr: [5.0e-3, 1.0e-2, 2.0e-2]
      weight_decay: [0.03, 0.1, 0.3, 1.0]
      input_dropout: [0, 0.05, 0.1, 0.2]
      dropout: [0, 0.1, 0.3]
      width: [128, 192]
    start: [{lr: 5.0e-3, weight_decay: 0.3, input_dropout: 0.1, dropout: 0.3, width: 128}]
    examples: 200000
    steps: 16
    members: 3
  fingerprint:
    settings: {<<: *tower, buckets: 4096}
    grid: {<<: *tower_grid, radius: [1, 2, 3]}
    start: [{lr: 5.0e-3, weight_decay: 0.3, input_dropout: 0.2, dropout: 0.3, width: 128, radius: 2}]
    examples: 100000
    steps: 16
    members: 2
  boosting:
    settings: {trees: 1000, environments: 256}
    grid:
      lr: [0.02, 0.05, 0.1]
      leaves: [15, 31, 63, 127]
      leaf_rows: [2, 5, 10, 20]
      feature_share: [0.1, 0.2, 0.4]
    start: [{lr: 0.02, leaves: 63, leaf_rows: 5, feature_share: 0.2}]
  model:
    settings: {optimiser: muon, schedule: cosine, weight_decay: 0.05, clip: 1}
    grid: {lr: [5.0e-3, 2.0e-3, 1.0e-3, 3.0e-4]}
    start: [{lr: 2.0e-3}]
    examples: 150000

datasets:
  tox21: {}
  hiv:
    settings: {quick: {batch_size: 128}}
  zinc:
    settings:
      quick: {dropout: 0, batch_size: 64}
      paper: {dim: 64, layers: 4, dropout: 0, batch_size: 128}
  exp: &formulas
    settings:
      quick: {fraction: 1.0, dim: 32, layers: 4, dropout: 0, epochs: 6}
      paper: {dim: 32, layers: 6, dropout: 0}
  cexp: *formulas
