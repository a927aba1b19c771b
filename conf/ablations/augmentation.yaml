benchmark: scan
title: The augmentation losses
rows:
  augmented: {like: rl-scaniqa, settings: {training.augment: true}}
  half-weight: {like: rl-scaniqa, settings: {training.augment: true, options.augmentation: 0.5}}
  no-augmentation: {like: rl-scaniqa, settings: {training.augment: false}}
