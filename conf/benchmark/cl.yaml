title: Continual learning
settings:
  course: sessions
  methods: [seqft, si, ewc, lwf, mer, derpp, topic, ncfscil, slca, magr, magr++, asal, feature-replay, ridge, sector-ridge, jt, base]
demo:
  views.width: 256

# With --tune, every row that learns gets eight trials. `small` holds what validation items chose under that profile.
rows:
  seqft:
    small: &slow {training.session_lr: 3.0e-5}
    tune: {training.session_lr: [1.0e-5, 3.0e-5, 3.0e-4, 1.0e-3], loss.error: &lambdas [0.05, 1]}
  si:
    settings: {learner: vrqa.continual.methods.si.SI}
    small: {<<: *slow, options.strength: 100}
    tune: {<<: &shared {training.session_lr: [3.0e-5, 3.0e-4], loss.error: *lambdas}, options.strength: [100, 10000]}
  ewc:
    settings: {learner: vrqa.continual.methods.ewc.EWC}
    small: {<<: *slow, options.strength: 10000}
    tune: {<<: *shared, options.strength: [100, 10000]}
  lwf:
    settings: {learner: vrqa.continual.methods.lwf.LwF}
    small: {<<: *slow, options.alpha: 0.1}
    tune: {<<: *shared, options.alpha: [1, 0.1]}
  mer:
    settings: {learner: vrqa.continual.methods.mer.MER}
    tune: {<<: *shared, options.gamma: [0.5, 0.2]}
  derpp:
    settings: {learner: vrqa.continual.methods.derpp.DERpp}
    small: {<<: *slow, options.alpha: 0.1}
    tune: {<<: *shared, options.alpha: [1, 0.1]}
  topic:
    settings: {learner: vrqa.continual.methods.topic.TOPIC}
    small: {<<: *slow, options.strength: 0.03}
    tune: {<<: *shared, options.strength: [1, 0.03]}
  ncfscil:
    settings: {learner: vrqa.continual.methods.ncfscil.NCFSCIL}
    tune: {<<: *shared, options.alpha: [1, 0.03]}
  slca:
    settings: {learner: vrqa.continual.methods.slca.SLCA}
    small: {options.backbone_lr: 0.3}
    tune: {<<: *shared, options.backbone_lr: [0.1, 1]}
  magr:
    settings: {learner: vrqa.continual.methods.magr.MAGR}
    small: &mild_graph {options: {graph: 0.01, backbone_lr: 0.3}}
    tune: {<<: *shared, options.graph: [1, 0.01]}
  magr++:
    settings: {learner: vrqa.continual.methods.magrpp.MAGRpp}
    small: *mild_graph
    tune: {<<: *shared, options.graph: [1, 0.01]}
  asal:
    settings: {learner: vrqa.continual.methods.asal.ASAL}
    tune: {<<: *shared, options.alpha: [1, 0.3]}
    on_pictures: a picture has no key frames to choose, so it is plain replay
  ridge:
    settings:
      learner: vrqa.continual.methods.ridge.Ridge
      head: {kind: ridge, neck: 0}
      encoder: &frozen {frozen: true, pseudocylindrical: false}
    paper: {encoder.pooling: stages}
    tune: &strengths {head.ridge.strength: [0.01, 0.03, 0.1, 0.3, 1, 3, 10, 30]}
  sector-ridge:
    settings:
      learner: vrqa.continual.methods.ridge.Ridge
      head: {kind: sectors, neck: 0}
      encoder: {frozen: true, pooling: sectors, depth: 2, front: false}
    tune: *strengths
  feature-replay:
    settings: {learner: vrqa.continual.methods.feature_replay.FeatureReplay, encoder: *frozen}
    paper: &on_frozen_features
      encoder.pooling: stages
      head.neck: 128
      training: {epochs: 15, batch: 16, lr: 1.0e-3, session_lr: 3.0e-4}
      memory.batch: 8
    small: *on_frozen_features
    tune: {<<: *shared, options.alpha: [1, 3]}
  jt:
    settings: {course: union}
    tune: {training.lr: [1.0e-4, 3.0e-4, 1.0e-3, 3.0e-3], loss.error: *lambdas}
  base: # in every continual table, whichever rows are chosen
    settings: {learner: vrqa.continual.methods.base.Base, options: null}

  # By name
  asal-last:
    like: asal
    settings: {encoder: {pooling: last, front: false}}
  ridge-best:
    like: ridge
    settings:
      encoder:
        names: [convnext_tiny.fb_in22k_ft_in1k, vit_small_patch14_dinov2.lvd142m@0.5]
        weights: []
        pooling: raw-stages
        depth: 3
      head.ridge.strength: 0.1
