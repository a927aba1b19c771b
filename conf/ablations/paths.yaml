benchmark: scan
title: Paths K at inference
rows:
  k=1: {like: rl-scaniqa, settings: {head.scan.paths: 1}}
  k=5: {like: rl-scaniqa, settings: {head.scan.paths: 5}}
  k=15: {like: rl-scaniqa, settings: {head.scan.paths: 15}}
