name: memory
method: grid
metric: {name: val/srcc, goal: maximize}
command: ["${env}", "${interpreter}", -m, vrqa, benchmark, cl, --methods=asal, --seeds=1, --wandb=online, "${args}"]
parameters:
  memory.size: {values: [10, 20, 50, 80, 120]}
