# The shipped models. `make weights` rebuilds them from this.
default:
  views:
    size: 224
    encoder: {names: [convnext_tiny.fb_in22k_ft_in1k], front: false}
  fit: &fit {penalty: 0.3, order: 0.5, margin: 0.25, clean: 0.05, clean_floor: 3.7, worst: 0.01, worst_ceiling: 2.4}
accurate:
  views:
    size: 224
    encoder: {names: [convnext_tiny.fb_in22k_ft_in1k, vit_small_patch14_dinov2.lvd142m@0.5], front: false}
  fit: {<<: *fit, penalty: 0.15}
