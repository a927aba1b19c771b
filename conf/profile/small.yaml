# The paper profile at a size that two cores can run. These settings go on top of it.
views: {width: 256, viewport: 64, flat: 224, frames: 5}
# Validation items chose the batches and λ. In the paper's batches of 3 and 2, a correlation is mostly noise.
training: {epochs: 4, batch: 8}
loss: {error: 1}
memory: {batch: 4, key_frames: 2}
