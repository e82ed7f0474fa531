format: 1
extends: solvation
about: A property of a mixture, such as its viscosity
roles: [first, second]
ordered: false
pretrained: false

# Components have no roles, so one encoder serves them all.
presets:
  quick:
    settings: {shared: true}
  best:
    settings: {shared: true}
  paper:
    settings: {shared: true}

datasets: {}
