# Stills with one faulty disc, of JUFE's four kinds and JPEG, labelled on the 32 grid viewports.
media: picture
files_per_panorama: 16
mixes:
  - [jpeg, blur, noise, overexposure, stitching]
local_share: 1
local_radius_deg: 45
local_max_pitch_deg: 35
worst_share: 0.125
