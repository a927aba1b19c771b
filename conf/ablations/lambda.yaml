benchmark: jt
title: The error weight λ (ASAL's Fig. 3)
rows:
  lambda=0.001: {like: asal, settings: {loss.error: 0.001}}
  lambda=0.01: {like: asal, settings: {loss.error: 0.01}}
  lambda=0.05: {like: asal, settings: {loss.error: 0.05}}
  lambda=0.1: {like: asal, settings: {loss.error: 0.1}}
  lambda=0.5: {like: asal, settings: {loss.error: 0.5}}
