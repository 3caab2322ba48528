# Augmented patches of the MRI in reference.yaml, with its atlas: the picture in docs/preview.md.
sources:
  t1:  {path: /usr/share/mricron/templates/ch2.nii.gz}
  seg: {path: /usr/share/mricron/templates/aal.nii.gz, kind: label}
orientation: RAS
sampler: {kind: label, source: seg, samples: 500, foreground: 1}
fields:
  image: {source: t1,  size: [128, 128, 128], normalize: percentiles}
  label: {source: seg, size: [128, 128, 128]}
augment: [{rotate: {p: 0.7}}, {scale: {p: 0.7, factor: [0.8, 1.2]}}, {gamma: {p: 0.5}}]
batch: 2
seed: 0
