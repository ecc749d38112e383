# The paper's best model: w2v-BERT 2.0, 600M parameters.
model:
  adapter: true
text:
  policy: paper
