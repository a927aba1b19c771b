# Results depend on these values. Change one only to fix a bug, and rerun the benchmarks.
media: video
seed: 0
width: 1024
files_per_panorama: 8

levels: # mildest first
  h264: [28, 34, 39, 44, 50] # CRF
  hevc: [28, 34, 39, 44, 50] # CRF
  vp9: [42, 51, 57, 61, 63] # CRF
  jpeg: [50, 25, 14, 8, 4] # quality
  downscale: [1.4, 2, 2.8, 4, 6] # factor
  blur: [0.5, 0.8, 1.1, 1.6, 2.6] # sigma, pixels
  noise: [5, 9, 15, 24, 38] # sigma, grey levels
  overexposure: [0.95, 0.89, 0.82, 0.73, 0.62] # contrast kept
  underexposure: [0.95, 0.89, 0.82, 0.73, 0.62] # contrast kept
  stitching: [1, 2, 3, 5, 8] # shift, pixels

# Categories take these in alphabetical order. The base category takes every distortion.
base_category: Others
mixes:
  - [h264, overexposure, stitching]
  - [blur, hevc, stitching]
  - [noise, underexposure, vp9]
  - [downscale, h264, noise]
  - [blur, hevc, vp9]
same_place:
  - [kiara_1_dawn, kiara_4_mid-morning]
  - [moonless_golf, moonlit_golf]

local_share: 0.3
local_radius_deg: 70
local_max_pitch_deg: 20
passing_share: 0.3
passing_seconds: [4, 8]

fps: 2
carrier_crf: 18 # H.264 that stores faults which are not a codec's own stream
max_pan_deg_per_s: 1.5
sway_deg: 1

gaze_deg_per_s: 12
worst_share: 0.25
