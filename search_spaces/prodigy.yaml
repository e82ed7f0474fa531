format: 1
about: New classes of edges or nodes, from three examples of each
family: prodigy

grid:
  lr: [5.0e-3, 2.0e-3, 1.0e-3, 3.0e-4]
  task_layers: [1, 2]
  matching: [0, 0.25, 0.5, 1.0]
  augmentation: [none, drop, mask, both]

presets:
  quick:
    settings: {dim: 64, rate: 0.2, batch_size: 40, episodes: 200, epochs: 5, optimiser: muon, schedule: cosine,
               weight_decay: 0.01, clip: 1}
    start:
      - {lr: 5.0e-3, task_layers: 1, matching: 0, augmentation: mask}
      - {lr: 5.0e-3, task_layers: 1, matching: 0.5, augmentation: both}
      - {lr: 5.0e-3, task_layers: 1, matching: 1.0, augmentation: both}
    trials: 6
    grace: 0.2
  paper:
    settings: {dim: 256, words: 32768, ways: 30, batch_size: 120, episodes: 500, epochs: 20, optimiser: adam,
               schedule: constant}
    grid: {lr: [1.0e-3, 3.0e-4]}
    start: [{lr: 1.0e-3, task_layers: 2, matching: 0.5, augmentation: both}]

datasets:
  fb15k237: {}
  cora: &few_classes
    settings: {quick: {episodes: 100}}
  citeseer: *few_classes
