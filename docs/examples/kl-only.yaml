# yaml-language-server: $schema=../contract.schema.json
version: 1
name: kl-only
domain: {prose: {files: [prose/*.txt]}}
protect: {mean_kl: {max: 0.02}}
system: {context: 128, chat: false}
escalation: {levels: 1}
