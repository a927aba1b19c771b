name: lambda
method: grid
metric: {name: val/srcc, goal: maximize}
command: ["${env}", "${interpreter}", -m, vrqa, benchmark, jt, --methods=asal, --seeds=1, --wandb=online, "${args}"]
parameters:
  loss.error: {values: [0.001, 0.01, 0.05, 0.1, 0.5]}
