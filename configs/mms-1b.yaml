# The paper's MMS-1B run. The encoder's licence is CC BY-NC 4.0.
base: mms-300m
model:
  encoder: facebook/mms-1b
train:
  lr: 7.0e-5
