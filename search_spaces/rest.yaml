format: 1
about: Is a triple true, on a knowledge graph of new entities?
family: rest

grid:
  layers: [3, 4, 5, 6]
  dim: [16, 32]
  dropout: [0, 0.1, 0.2]

presets:
  quick:
    settings: &paths {subgraph: paths, hops: 3, negatives: 4, lr: 5.0e-3, batch_size: 32, optimiser: muon,
                      schedule: cosine, weight_decay: 0.01, clip: 1}
    start: [{layers: 5, dim: 16, dropout: 0.1}, {layers: 5, dim: 32, dropout: 0.1}]
    examples: 20000
    trials: 4
    grace: 0.2
    finals: {top: 2, repeats: 1}
  best:
    settings: *paths
    grid:
      lr: {low: 2.0e-3, high: 1.0e-2, log: true}
      layers: [4, 5, 6, 7]
      hops: [2, 3, 4]
      negatives: [2, 4, 8]
    start: [{layers: 5, dim: 32, dropout: 0.1, lr: 5.0e-3, hops: 3, negatives: 4}]
    examples: 40000
    trials: 12
    grace: 0.2
    finals: {top: 3, repeats: 2}
  paper:
    settings: {hops: 3, lr: 5.0e-4, batch_size: 16, epochs: 10, schedule: constant, weight_decay: 1.0e-4}
    grid: {subgraph: [unclosing, enclosing]}
    start: [{subgraph: enclosing, layers: 5, dim: 32, dropout: 0.1}]

datasets:
  wn18rr-v1: {}
  wn18rr-v2: {}
  wn18rr-v3: {}
  wn18rr-v4: {}
  fb237-v1: {}
  fb237-v2: {}
  fb237-v3: {}
  fb237-v4: {}
  nell-v1: {}
  nell-v2: {}
  nell-v3: {}
  nell-v4: {}
