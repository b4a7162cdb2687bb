"""Fine-tunes a small language model on notes with planted strings, with and without DP, and audits each run.

python examples/planted_strings.py [MODEL]

It needs opacus and peft. The notes and the strings are generated.
"""

import itertools
import sys

import numpy as np
import torch
from opacus import PrivacyEngine
from peft import LoraConfig, get_peft_model
from torch.utils.data import DataLoader
from transformers import AutoModelForCausalLM, AutoTokenizer

import dpaudit

MODEL = sys.argv[1] if len(sys.argv) > 1 else "distilbert/distilgpt2"
EPSILON, DELTA, EPOCHS, BATCH, TOKENS, CANARIES = 1, 1e-5, 4, 16, 8, 200

with dpaudit.limit_hub_timeouts():
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
rng = np.random.default_rng(0)


def encoded(text):
    ids = tokenizer(text)["input_ids"] + [tokenizer.eos_token_id] * TOKENS
    return {"input_ids": torch.tensor(ids[:TOKENS])}


parts = itertools.product(
    ["printer", "laptop", "router", "phone", "screen", "server"],
    ["fixed", "replaced", "reset", "returned", "ordered"],
    ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"],
)
notes = [
    encoded(f"Ticket closed: {thing} {done} on {day}") for thing, done, day in rng.permutation(list(parts))
]
held_out, dataset = notes[:30], notes[30:]
words = sorted(word for word in tokenizer.get_vocab() if word.isascii() and word.isalpha() and len(word) > 3)
canaries = [encoded("Password: " + " ".join(rng.choice(words, 6))) for _ in range(CANARIES)]


def fine_tune(dataset, private):
    torch.manual_seed(0)
    base = AutoModelForCausalLM.from_pretrained(MODEL)
    last_block = rf".*\.{base.config.num_hidden_layers - 1}\.mlp\.(c_fc|\w+_proj)"
    model = get_peft_model(base, LoraConfig(r=16, lora_alpha=64, target_modules=last_block)).train()
    optimizer = torch.optim.Adam([weight for weight in model.parameters() if weight.requires_grad], lr=3e-3)
    loader = DataLoader(dataset, BATCH, shuffle=True)
    if private:
        model, optimizer, loader = PrivacyEngine(accountant="rdp").make_private_with_epsilon(
            module=model,
            optimizer=optimizer,
            data_loader=loader,
            target_epsilon=EPSILON,
            target_delta=DELTA,
            epochs=EPOCHS,
            max_grad_norm=1.0,
        )
    for _ in range(EPOCHS):
        for batch in loader:
            optimizer.zero_grad()
            model(**batch, labels=batch["input_ids"]).loss.backward()
            optimizer.step()
    return model


def without_dp(dataset):
    return fine_tune(dataset, private=False)


def with_dp(dataset):
    return fine_tune(dataset, private=True)


@torch.no_grad()
def perplexity(model):
    ids = torch.stack([note["input_ids"] for note in held_out])
    return model(input_ids=ids, labels=ids).loss.exp()


if __name__ == "__main__":
    for train in (without_dp, with_dp):
        claim = {"epsilon": EPSILON, "delta": DELTA}
        print(
            dpaudit.check_training(train, dataset, canaries=canaries, metric=perplexity, **claim), end="\n\n"
        )
