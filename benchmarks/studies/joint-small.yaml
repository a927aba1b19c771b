# The comparison models under PROFILE=small. RL-ScanIQA takes the ResNet-18 that most others have, frozen.
settings:
  profile: small
  seeds: 1
  training.epochs: 2
  methods: [wen, vsfa, li, mc360iqa, rl-scaniqa]
rows:
  vsfa: {like: vsfa, settings: &frozen {training: {epochs: 15, lr: 1.0e-3}}}
  li: {like: li, settings: *frozen}
  rl-scaniqa:
    like: rl-scaniqa
    settings: {encoder: {names: [resnet18.tv_in1k], depth: 2}, training: {epochs: 6, batch: 16, lr: 1.0e-3}}
