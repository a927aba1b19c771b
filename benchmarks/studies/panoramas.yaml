# Every method on the fidelity trunk's last stage. One row shows ImageNet features, on half-size frames to fit two cores.
settings:
  encoder: {names: [fidelity], pooling: last-moments}
  methods: [hgcn, erp-vqa, asal, ridge, asal-resnet, ridge-kernel]
rows:
  asal-resnet: {like: asal, settings: {encoder: {names: [resnet18.tv_in1k@0.5, filters], pooling: stages, depth: 2}}}
  ridge-kernel:
    like: ridge
    settings: {head.ridge.spread: true}
    tune: {head.ridge.kernel: [0.07, 0.15], head.ridge.strength: [0.3, 1, 3]}
