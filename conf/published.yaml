# Figures as their authors printed them, shown beside ours on the real datasets.
jt:
  VRVQW:
    protocol: ASAL's Table 1. One 80/20 split by item, in which 398 of 402 test items share a video with training; ASAL's code keeps the epoch with the best test SRCC. The SRCC and PLCC of mc360iqa and li look swapped there.
    rows:
      niqe: {srcc: 0.407, plcc: 0.371}
      vsfa: {srcc: 0.750, plcc: 0.746}
      mc360iqa: {srcc: 0.672, plcc: 0.508}
      li: {srcc: 0.438, plcc: 0.669}
      hgcn: {srcc: 0.4179, plcc: 0.4106, rl2e: 0.0392}
      erp-vqa: {srcc: 0.751, plcc: 0.753, rl2e: 0.8380}
      wen: {srcc: 0.757, plcc: 0.761, rl2e: 0.9797}
      asal: {srcc: 0.7932, plcc: 0.7979, rl2e: 0.0193}
cl:
  VRVQW:
    protocol: ASAL's Table 3. One split by item, in which 93 of 239 test items share a video with training; the last epoch; jt repeats Table 1.
    rows:
      seqft: {srcc: 0.4567, rl2e: 0.0712}
      si: {srcc: 0.6227, rl2e: 0.0328}
      ewc: {srcc: 0.4126, rl2e: 0.0523}
      lwf: {srcc: 0.5495, rl2e: 0.0364}
      mer: {srcc: 0.5190, rl2e: 0.0409}
      derpp: {srcc: 0.5825, rl2e: 0.0359}
      topic: {srcc: 0.5148, rl2e: 0.0389}
      ncfscil: {srcc: 0.3357, rl2e: 0.0462}
      slca: {srcc: 0.3290, rl2e: 0.0530}
      magr: {srcc: 0.5089, rl2e: 0.0394}
      asal: {srcc: 0.7148, rl2e: 0.0267}
      jt: {srcc: 0.7932, rl2e: 0.0193}
scan:
  JUFE:
    protocol: &scan RL-ScanIQA's Table 1, taken from a summary of the paper. The mean of ten random 80/20 splits; grouping by reference is not stated.
    rows:
      niqe: {srcc: 0.552, plcc: 0.592}
      mc360iqa: {srcc: 0.502, plcc: 0.623}
      assessor360: {srcc: 0.489, plcc: 0.510}
      rl-scaniqa: {srcc: 0.816, plcc: 0.902}
  OIQA:
    protocol: *scan
    rows:
      niqe: {srcc: 0.745, plcc: 0.736}
      mc360iqa: {srcc: 0.875, plcc: 0.906}
      assessor360: {srcc: 0.979, plcc: 0.945}
      rl-scaniqa: {srcc: 0.941, plcc: 0.967}
  CVIQD:
    protocol: *scan
    rows:
      niqe: {srcc: 0.893, plcc: 0.872}
      mc360iqa: {srcc: 0.877, plcc: 0.892}
      assessor360: {srcc: 0.958, plcc: 0.963}
      rl-scaniqa: {srcc: 0.970, plcc: 0.970}
cross: # SRCC, PLCC
  CVIQD to OIQA: [0.901, 0.913]
  CVIQD to JUFE: [0.800, 0.822]
  JUFE to CVIQD: [0.771, 0.802]
  JUFE to OIQA: [0.755, 0.833]
