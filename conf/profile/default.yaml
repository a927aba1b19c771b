# A frozen trunk, pooled at four depths, under a small trainable neck. These are the built-in defaults.
