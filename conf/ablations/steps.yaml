benchmark: scan
title: Steps T a path
rows:
  t=2: {like: rl-scaniqa, settings: {head.scan.steps: 2}}
  t=4: {like: rl-scaniqa, settings: {head.scan.steps: 4}}
  t=7: {like: rl-scaniqa, settings: {head.scan.steps: 7}}
  t=10: {like: rl-scaniqa, settings: {head.scan.steps: 10}}
