name: rewards
method: random
metric: {name: val/srcc, goal: maximize}
command: ["${env}", "${interpreter}", -m, vrqa, benchmark, scan, --methods=rl-scaniqa, --seeds=1, --wandb=online, "${args}"]
run_cap: 12
parameters:
  options.rewards.step: {distribution: log_uniform_values, min: 0.01, max: 1.0}
  options.rewards.set: {distribution: log_uniform_values, min: 0.1, max: 10.0}
  options.rewards.task: {distribution: log_uniform_values, min: 1.0, max: 1000.0}
