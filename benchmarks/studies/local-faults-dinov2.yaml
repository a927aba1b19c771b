# The stills with local faults, sized for two CPU cores: half of DINOv2 on half-size viewports, and no augmentation bank.
settings:
  encoder: {names: [vit_small_patch14_dinov2.lvd142m@0.5, filters], depth: 2}
  training.augment: false
