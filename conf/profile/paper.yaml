# ASAL's own settings: everything is fine-tuned.
views: {width: 1024}
encoder: {frozen: false, pseudocylindrical: true, pooling: last, front: false}
head: {neck: 0}
training: {epochs: 15, batch: 3, lr: 1.0e-4, session_lr: 1.0e-4, weight_decay: 5.0e-4}
memory: {size: 50, batch: 2, key_frames: 3}
