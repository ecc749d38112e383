# The paper's w2v-BERT run, with what helped on real Amharic in docs/accuracy.md. It has not been run on WAXAL.
model:
  adapter: true
  shared_geez_rows: true
  prior_bias: true
