# From a trained model to your own recordings: ethio train adapt model.encoder=MODEL data.shards=SHARDS
model:
  encoder: badrex/Ethio-ASR-multilingual-600M
  keep_head: true
  trained_layers: 1
train:
  max_steps: 10000
  max_epochs: 6
  batch_size: 8
  lr: 2.0e-4
validate:
  every_steps: 100
checkpoint:
  every_steps: 0 # by the clock alone: on a cloud drive, each replaced file may count against the quota
