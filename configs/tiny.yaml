# A toy from random weights, with no download: for the demo and for trying out a cluster.
model:
  encoder: random-tiny
  adapter: true
augment:
  time_masking: 0.1
  channel_masking: 0.1
train:
  precision: 32-true # at this size bf16 is no faster
  max_steps: 2000
  batch_size: 8
  lr: 3.0e-3
validate:
  every_steps: 200
checkpoint:
  every_steps: 200
