benchmark: cl
title: Key frames a clip (ASAL's Fig. 5)
rows:
  frames=1: {like: asal, settings: {memory.key_frames: 1}}
  frames=2: {like: asal, settings: {memory.key_frames: 2}}
  frames=3: {like: asal, settings: {memory.key_frames: 3}}
  frames=5: {like: asal, settings: {memory.key_frames: 5}}
  frames=7: {like: asal, settings: {memory.key_frames: 7}}
