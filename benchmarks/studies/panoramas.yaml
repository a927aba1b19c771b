# The panorama video set, sized for two CPU cores: two stages of ResNet-18 on half-size frames, and the filter bank
# on full-size ones.
settings:
  encoder: {names: [resnet18.tv_in1k@0.5, filters], depth: 2}
