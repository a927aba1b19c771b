benchmark: cl
title: Memory size (ASAL's Fig. 4)
rows:
  size=10: {like: asal, settings: {memory.size: 10}}
  size=20: {like: asal, settings: {memory.size: 20}}
  size=50: {like: asal, settings: {memory.size: 50}}
  size=80: {like: asal, settings: {memory.size: 80}}
  size=120: {like: asal, settings: {memory.size: 120}}
