# A toy from random weights, with no download: for the demo and for trying out a cluster.
model:
  encoder: random-tiny
  adapter: true
train:
  max_steps: 1000
  batch_size: 8
  lr: 3.0e-3
validate:
  every_steps: 200
checkpoint:
  every_steps: 200
