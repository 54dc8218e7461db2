version: 1
name: tiny
domain:
  words:
    files:
    - words.txt
    document: line
protect:
  mean_kl:
    max: 0.001
system:
  context: 24
evidence:
  calibration_tokens: 512
  search_tokens: 384
  acceptance_tokens: 640
  worst_input_rounds: 1
