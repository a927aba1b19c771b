"""Learning where to look. Importing this registers `vrqa/Viewport-v0` with gymnasium."""

import gymnasium

gymnasium.register(
    "vrqa/Viewport-v0",
    entry_point="vrqa.scanpath.environment:ViewportEnv",
    vector_entry_point="vrqa.scanpath.environment:ViewportVectorEnv",
)
