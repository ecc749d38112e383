# The paper's MMS-300M run. The encoder's licence is CC BY-NC 4.0.
model:
  encoder: facebook/mms-300m
text:
  policy: paper
train:
  lr: 3.0e-4
