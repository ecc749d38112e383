# The paper's AfriHuBERT run. The encoder's licence is CC BY-NC-SA 4.0.
model:
  encoder: ajesujoba/AfriHuBERT
text:
  policy: paper
train:
  lr: 5.0e-5
  precision: 32-true # as in the paper; a reproduction in bf16 never left 100% WER
