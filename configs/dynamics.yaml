# The paper's study of how learning unfolds: one epoch, probed every 100 steps.
base: w2v-bert
train:
  max_epochs: 1
probe:
  clips: 500 # null probes the whole validation split, as the paper did
