title: Viewing rules
settings:
  data: demo-local
  cross: [demo-whole] # only with the embedded data
  methods: [rl-scaniqa, random, equator, entropy, all-viewports, glance, random-8, rl-scaniqa-1x4, random-1x4, equator-1x4, formula]
  learner: vrqa.scanpath.learner.ScanLearner
  views.kind: grid
  encoder: {names: [fidelity, exposure], pooling: last-moments, front: false}
  head: {kind: scan, neck: 0, scan: {reference: bands, surround: 30}}
  training: {epochs: 20, weight_decay: 1.0e-4, lr_decay: 0.87, augment: false} # the bank is three more passes of the trunk
  # At the authors' weight of 1, the step rewards vary far more than a path's error does, and drown it.
  options.rewards.task: 1000
demo:
  views: {width: 256, viewport: 56}
  encoder.pooling: stages # these views are smaller than the windows that `fidelity` judges
paper: # RL-ScanIQA's own settings, in place of conf/profile/paper.yaml
  views: {width: 1024, viewport: 224}
  encoder: {names: [vit_small_patch14_dinov2.lvd142m], pooling: stages}
  head.scan: {width: 512, dropout: 0, reference: none, surround: 0}
  training: {epochs: 300, batch: 4, lr: 1.0e-4, weight_decay: 0, lr_decay: 1, augment: true}
  options: {paths: 15, rewards: {task: 1, rank_temperature: 1}}

# With --tune, every trained row gets two trials.
rows:
  rl-scaniqa:
    tune: &rates {training.lr: [3.0e-4, 1.0e-3]}
  random: {settings: {head.scan.rule: random}, tune: *rates}
  equator: {settings: {head.scan.rule: equator}, tune: *rates}
  entropy: {settings: {head.scan.rule: entropy}, tune: *rates}
  all-viewports: {settings: {head.scan.rule: all}, tune: *rates}
  # With few views there is no surround, which would show the assessor those that the path left out.
  glance: {settings: {head.scan: {rule: zigzag, paths: 1, steps: 8, reference: zigzag, surround: 0}}, tune: *rates}
  random-8: {like: random, settings: {head.scan: {paths: 1, steps: 8, reference: glances, surround: 0}}}
  rl-scaniqa-1x4: {like: rl-scaniqa, settings: &four_views {head.scan: {paths: 1, steps: 4, surround: 0}}}
  random-1x4: {like: random, settings: *four_views}
  equator-1x4: {like: equator, settings: *four_views}
  formula:
    settings:
      learner: vrqa.joint.closed_form.ClosedForm
      encoder: {names: [fidelity, exposure], weights: [], pooling: last-moments, depth: 4}
      head.kind: formula
      options: null

  # By name
  glance-policy: {like: random-8, settings: {head.scan: {rule: glance, revisit: false}}}
  rl-scaniqa-dinov2:
    like: rl-scaniqa
    settings:
      encoder: {names: [vit_small_patch14_dinov2.lvd142m], weights: [], pooling: stages}
      head.scan: {reference: none, surround: 0}
  assessor360:
    settings:
      encoder.pooling: stages
      head.scan: {rule: entropy, paths: 3, steps: 5, recurrent: 6, reference: none, surround: 0}
    tune: *rates
    adapted: it moves on our grid of viewports, and pooled stages of the run's frozen trunk stand in for its multi-scale Swin-B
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
      encoder: {names: [resnet34.a1_in1k], weights: [], pooling: stages}
      head: {kind: linear, neck: 128}
      loss: {correlation: 0, error: 1}
      options: null
    tune: *rates
    adapted: its trunk is frozen, pooled stages replace its learned fusion, and the cube has one orientation
