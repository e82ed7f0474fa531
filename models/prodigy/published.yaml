# Huang et al., NeurIPS 2023.
fb15k237:
  metrics: [accuracy_5_way, accuracy_10_way, accuracy_20_way]
  rows:
    prodigy: [0.8802, 0.8110, 0.7204]
    prodigy multi-task: [0.8915, 0.8226, 0.7347]
    prodigy neighbour matching: [0.8035, 0.7168, 0.5990]
    contrastive: [0.8135, 0.7088, 0.5980]
