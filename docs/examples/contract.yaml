# yaml-language-server: $schema=../contract.schema.json
version: 1
name: python-library

domain:
  prose:
    files: [prose/*.txt]
  code:
    files: [code/*.txt]

protect:
  mean_kl: {max: 0.02}
  tail_kl: {above: 0.25, max: 0.01}
  top1_agreement: {min: 0.88}
  perplexity_ratio: {max: 1.04}
  calibration_shift: {max: 0.02}

answers:
  - {prompt: "What is the capital of France?", tokens: 7}

system: {context: 128, temperature: 0, chat: true}
confidence: 0.95
budget: {nodes: 64}
escalation: {levels: 3, outside: escalate}
evidence: {calibration_tokens: 12288, search_tokens: 3072}
expiry: {days: 90}
