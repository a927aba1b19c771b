benchmark: cl
title: Parts of adaptive replay (ASAL's Table 5)
rows:
  asal: {like: asal}
  no-key-frames: {like: asal, settings: {options.select_key_frames: false}}
  no-adapter: {like: asal, settings: {options.adapter: false}}
  no-regulariser: {like: asal, settings: {options.beta: 0}}
  no-base: {like: asal, settings: {stream.pretrain: false}}
