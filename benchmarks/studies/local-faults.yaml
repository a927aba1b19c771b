# The stills with local faults, on the fidelity trunk's last stage and without the augmentation bank.
settings:
  encoder: {names: [fidelity], pooling: last-moments}
  training: {augment: false, lr: 3.0e-3}
