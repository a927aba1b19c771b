benchmark: jt
title: Parts of the joint loss (ASAL's Table 2)
rows:
  asal: {like: asal}
  no-error: {like: asal, settings: {loss.error: 0}}
  no-correlation: {like: asal, settings: {loss: {correlation: 0, error: 1}}}
  no-reparameterisation: {like: asal, settings: {loss.reparameterise: false}}
