format: 1
extends: ddi
about: How does one drug affect another?
ordered: true
task: multiclass

datasets:
  drugbank:
    settings: {quick: {batch_size: 512}}
