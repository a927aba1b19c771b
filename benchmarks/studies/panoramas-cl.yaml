# As panoramas.yaml, with ASAL on the paper's features, and ridge on the depth that validation items choose.
settings:
  encoder: {names: [resnet18.tv_in1k@0.5, filters], depth: 2}
  methods: [seqft, si, ewc, lwf, mer, derpp, topic, ncfscil, slca, magr, asal, asal-last, ridge, ridge-best, jt]
rows:
  asal-last: {like: asal-last, settings: {encoder: {names: [resnet18.tv_in1k@0.5], depth: 4}}}
  ridge-best: {like: ridge, tune: {encoder.depth: [1, 2], head.ridge.strength: [0.1, 0.3, 1]}}
