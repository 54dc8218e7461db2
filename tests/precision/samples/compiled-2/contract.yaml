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
  top1_agreement:
    min: 0.8
system:
  context: 40
evidence:
  calibration_tokens: 512
  search_tokens: 384
  acceptance_tokens: 640
  worst_input_rounds: 1
escalation:
  levels: 2
