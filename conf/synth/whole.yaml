# Stills, distorted over the whole sphere and labelled on the 32 grid viewports.
media: picture
files_per_panorama: 8
mixes:
  - [jpeg, blur, noise, downscale]
local_share: 0
worst_share: 0.125
