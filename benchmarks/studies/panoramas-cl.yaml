# As panoramas.yaml, with ASAL on the paper's features beside the continual rows.
settings:
  encoder.names: [resnet18.tv_in1k@0.5, filters]
  head.ridge.max_features: 3990
  methods: [seqft, si, ewc, lwf, mer, derpp, topic, ncfscil, slca, magr, asal, asal-last, ridge, jt]
rows:
  asal-last: {like: asal-last, settings: {encoder.names: [resnet18.tv_in1k@0.5]}}
