# Every method on the fidelity trunk's last stage. Two rows show ImageNet features, on half-size frames to fit two cores.
settings:
  encoder: {names: [fidelity], pooling: last-moments}
  methods: [seqft, si, ewc, lwf, mer, derpp, topic, ncfscil, slca, magr, asal, ridge, jt, asal-last, ridge-resnet, ridge-kernel]
rows:
  asal-last: {like: asal-last, settings: {encoder.names: [resnet18.tv_in1k@0.5]}}
  ridge-resnet: {like: ridge, settings: {encoder: {names: [resnet18.tv_in1k@0.5, filters], pooling: stages, depth: 2}}}
  ridge-kernel:
    like: ridge
    settings: {head.ridge.spread: true}
    tune: {head.ridge.kernel: [0.07, 0.15], head.ridge.strength: [0.3, 1, 3]}
