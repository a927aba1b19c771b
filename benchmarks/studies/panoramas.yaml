# The panorama video set, sized for two CPU cores: ResNet-18 sees half-size frames, and the filter bank full-size ones.
settings:
  encoder.names: [resnet18.tv_in1k@0.5, filters]
  head.ridge.max_features: 3990
