title: Viewing rules
settings:
  data: demo-local
  cross: [demo-whole] # only with the embedded data
  methods: [rl-scaniqa, random, equator, entropy, all-viewports, glance, random-8, rl-scaniqa-1x4, random-1x4]
  learner: vrqa.scanpath.learner.ScanLearner
  views.kind: grid
  encoder: {names: [vit_small_patch14_dinov2.lvd142m], front: false}
  head: {kind: scan, neck: 0}
  training: {epochs: 12, weight_decay: 1.0e-4, lr_decay: 0.8}
  # At the authors' weight of 1, the step rewards vary far more than a path's error does, and drown it.
  options.rewards.task: 1000
demo:
  views: {width: 256, viewport: 56}
  encoder.depth: 2
paper: # RL-ScanIQA's own settings, in place of conf/profile/paper.yaml
  views: {width: 1024, viewport: 224}
  head.scan: {width: 512, dropout: 0}
  training: {epochs: 300, batch: 4, lr: 1.0e-4, weight_decay: 0, lr_decay: 1}
  options: {paths: 15, rewards.task: 1}

# With --tune, every trained row gets two trials.
rows:
  rl-scaniqa:
    tune: &rates {training.lr: [3.0e-4, 1.0e-3]}
  random: {settings: {head.scan.rule: random}, tune: *rates}
  equator: {settings: {head.scan.rule: equator}, tune: *rates}
  entropy: {settings: {head.scan.rule: entropy}, tune: *rates}
  all-viewports: {settings: {head.scan.rule: all}, tune: *rates}
  glance: {settings: {head.scan: {rule: glance, paths: 1, steps: 8, revisit: false}}, tune: *rates}
  random-8: {like: random, settings: {head.scan: {paths: 1, steps: 8}}}
  rl-scaniqa-1x4: {like: rl-scaniqa, settings: {head.scan: {paths: 1, steps: 4}}}
  random-1x4: {like: random, settings: {head.scan: {paths: 1, steps: 4}}}

  # By name
  niqe:
    settings:
      learner: vrqa.joint.closed_form.Niqe
      views.kind: erp
      encoder: {names: [niqe], weights: []}
      head.kind: niqe
      options: null
    adapted: its pristine model is fitted to the best-rated fifth of the training items
  mc360iqa:
    settings:
      learner: vrqa.joint.learner.Learner
      views.kind: cube
      encoder: {names: [resnet34.a1_in1k], weights: []}
      head: {kind: linear, neck: 128}
      loss: {correlation: 0, error: 1}
      options: null
    tune: *rates
    adapted: its trunk is frozen, pooled stages replace its learned fusion, and the cube has one orientation
