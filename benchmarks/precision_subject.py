"""The small float model that the experiments compile, trained from a fixed seed. Needs the `peers` extra."""

import tokenizers
import torch
import transformers

from precision_texts import documents

STEPS, BATCH, LENGTH, VOCABULARY = 700, 12, 64, 1024


def train_subject(folder):
    texts = [text for name in ("prose", "code") for text in documents(name).values()]
    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator(texts, VOCABULARY, special_tokens=["<s>"], show_progress=False)
    stream = torch.tensor([token for encoding in tokenizer.encode_batch(texts) for token in encoding.ids])
    torch.manual_seed(0)
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY,
        hidden_size=128,
        intermediate_size=320,
        num_hidden_layers=3,
        num_attention_heads=4,
        num_key_value_heads=2,
        bos_token_id=0,
        eos_token_id=0,
        tie_word_embeddings=True,
    )
    model = transformers.LlamaForCausalLM(config)
    optimiser = torch.optim.AdamW(model.parameters(), betas=(0.9, 0.95))
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, STEPS, pct_start=0.1, cycle_momentum=False)
    for _ in range(STEPS):
        batch = stream[torch.randint(len(stream) - LENGTH, (BATCH, 1)) + torch.arange(LENGTH + 1)]
        batch[:, 0] = 0
        model(batch, labels=batch).loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    model.save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"))
