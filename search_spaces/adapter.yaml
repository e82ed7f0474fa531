format: 1
about: How does a new drug interact, from its structure and none or a few known interactions?
family: adapter
task: multiclass

grid:
  variant: [concat, adapter]
  tokens: [2, 4, 8]
  layers: [3, 4]
  contrast: [0, 0.1, 0.3, 1.0]
  graph_loss: [0, 0.1, 0.3, 1.0]

presets:
  quick:
    settings: {dim: 128, neighbours: 64, lr: 5.0e-3, batch_size: 200, epochs: 4, optimiser: muon, schedule: cosine,
               weight_decay: 0.3, clip: 1}
    start:
      - {variant: concat, graph_loss: 0.1}
      - {variant: adapter, tokens: 2, layers: 3, contrast: 0.1, graph_loss: 0.1}
      - {variant: concat, graph_loss: 0.3}
    trials: 4
    grace: 0.3
    finals: {top: 2, repeats: 2}

datasets:
  drugbank: {}
