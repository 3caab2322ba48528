# Three scales around every labelled voxel of a whole-head MRI, and that voxel's class.
# The files are in Debian's and Ubuntu's package mricron-data.
sources:
  t1:  {path: /usr/share/mricron/templates/ch2.nii.gz}
  seg: {path: /usr/share/mricron/templates/aal.nii.gz, kind: label}
sampler: {kind: dense, mask: seg}
fields:
  patch25: {source: t1,  size: [1, 25, 25], dtype: float32}
  patch51: {source: t1,  size: [1, 51, 51], dtype: float32}
  patch75: {source: t1,  size: [1, 75, 75], dtype: float32}
  target:  {source: seg, size: [1, 1, 1],   dtype: int64}
batch: 128
seed: 0
