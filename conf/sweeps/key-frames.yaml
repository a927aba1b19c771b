name: key-frames
method: grid
metric: {name: val/srcc, goal: maximize}
command: ["${env}", "${interpreter}", -m, vrqa, benchmark, cl, --methods=asal, --seeds=1, --wandb=online, "${args}"]
parameters:
  memory.key_frames: {values: [1, 2, 3, 5, 7]}
