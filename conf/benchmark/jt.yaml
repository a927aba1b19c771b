title: Joint training
settings:
  methods: [niqe, hgcn, erp-vqa, asal, ridge]
demo:
  views: {width: 256, viewport: 56}

# With --tune, every trained row gets six trials.
rows:
  asal:
    tune: &rates
      training.lr: [3.0e-4, 1.0e-3, 3.0e-3]
      training.lr_decay: [0.75, 0.9]
  niqe:
    settings:
      learner: vrqa.joint.closed_form.Niqe
      encoder: {names: [niqe], weights: [], frozen: true}
      head: {kind: niqe, neck: 0}
    adapted: its pristine model is fitted to the best-rated fifth of the training items
  hgcn:
    settings: {head.kind: graph, loss: {correlation: 0, error: 1}, encoder.pseudocylindrical: false}
    tune: *rates
    adapted: frame features stand in for I3D's
  erp-vqa:
    settings: {head.kind: linear, loss.error: 0, encoder.pseudocylindrical: false}
    paper: &wen {training: {epochs: 30, batch: 8, lr: 5.0e-5, lr_decay: 0.9}}
    tune: *rates
  ridge:
    settings:
      learner: vrqa.continual.methods.ridge.Ridge
      head: {kind: ridge, neck: 0}
      encoder: {frozen: true, pseudocylindrical: false}
    paper: {encoder.pooling: stages}
    tune: {head.ridge.strength: [0.03, 0.1, 0.3, 1, 3, 10]}

  # By name: each needs its own pass over the data.
  wen:
    settings: {head.kind: linear, loss.error: 0, encoder.pseudocylindrical: true}
    paper: *wen
    tune: *rates
  vsfa:
    settings:
      encoder: &resnet50 {names: [resnet50.a1_in1k], weights: [], frozen: true, pseudocylindrical: false}
      head: {kind: vsfa, neck: 128}
      loss: {correlation: 0, error: 0, absolute: 1}
    paper: {encoder.pooling: last-moments}
    tune: *rates
    adapted: it sees the sampled frames, not every frame, through timm's ResNet-50
  li:
    settings: {encoder: *resnet50, head: {kind: motion, neck: 128}, loss: {error: 0, rank: 1}}
    paper: {encoder.pooling: last-moments}
    tune: *rates
    adapted: ImageNet weights and frame differences stand in for IQA pre-training and SlowFast
  mc360iqa:
    settings:
      views.kind: cube
      encoder: {names: [resnet34.a1_in1k], weights: [], pooling: stages, front: false, pseudocylindrical: false}
      head.kind: linear
      loss: {correlation: 0, error: 1}
    tune: *rates
    adapted: pooled stages replace its learned fusion, and the cube has one orientation
  rl-scaniqa:
    settings:
      learner: vrqa.scanpath.learner.ScanLearner
      views.kind: grid
      encoder: {names: [vit_small_patch14_dinov2.lvd142m], weights: [], frozen: true, pooling: stages, front: false, pseudocylindrical: false}
      head: {kind: scan, neck: 0}
      training.augment: false
      options.rewards.task: 1000
    tune: *rates
    adapted: on video, step t looks at frame t, and there is no augmentation bank
