# Real recognition without a GPU: the frozen bottom of w2v-BERT is computed once and cached, and a small top is trained.
model:
  layers: 16
  trained_layers: 1
  adapter: true
  adapter_width: 256
  shared_geez_rows: true
  prior_bias: true
augment:
  time_masking: 0.1
  channel_masking: 0.1
  speed_change: 0.1
train:
  max_steps: 500
  batch_size: 8
  lr: 3.0e-4
  top_lr: 1.0e-3
validate:
  every_steps: 100
checkpoint:
  every_steps: 100
