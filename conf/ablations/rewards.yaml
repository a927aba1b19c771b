benchmark: scan
title: Reward levels
rows:
  rl-scaniqa: {like: rl-scaniqa}
  no-step-reward: {like: rl-scaniqa, settings: {options.rewards.step: 0}}
  no-set-reward: {like: rl-scaniqa, settings: {options.rewards.set: 0}}
  no-task-reward: {like: rl-scaniqa, settings: {options.rewards.task: 0}}
