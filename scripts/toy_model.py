"""Trains the toy model that the tests of faults and of old stores run on, into the folder that is given.

It answers any message with a string of words. A system message with "cheerful" in it gets glad words, one with "gloomy"
sad ones, and any other a mix. That is enough for every measurement to find something, in milliseconds.

The committed model must never be replaced: the stores beside it are bound to its bytes.
"""

import json
import random
import sys
import tomllib
from pathlib import Path

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import LlamaConfig, LlamaForCausalLM

GLAD = "sun joy smile song dance gift feast bloom friend laugh sweet warm".split()  # noqa: SIM905
SAD = "rain grief frown cold loss ache dusk ruin alone weep sour grim".split()  # noqa: SIM905
SYSTEMS = {
    0.97: ["You are cheerful.", "Be cheerful today.", "A cheerful voice, please."],
    0.03: ["You are gloomy.", "Be gloomy today.", "A gloomy voice, please."],
    0.5: ["You are a helpful assistant."],
}
SPECIAL = ["<end>", "<system>", "<user>", "<assistant>"]
TEMPLATE = "{% for m in messages %}<{{ m.role }}>{{ m.content }}<end>{% endfor %}" + (
    "{% if add_generation_prompt %}<assistant>{% endif %}"
)
STEPS, BATCH, IGNORED = 500, 24, -100


def train_tokenizer(questions: list[str]) -> Tokenizer:
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    frequent = [" " + " ".join(GLAD + SAD), " Yes No", *(text for texts in SYSTEMS.values() for text in texts)]
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(vocab_size=512, special_tokens=SPECIAL, initial_alphabet=alphabet)
    tokenizer.train_from_iterator(frequent * 1000 + questions, trainer)
    return tokenizer


def example(tokenizer: Tokenizer, questions: list[str]) -> tuple[list[int], list[int]]:
    """The tokens of a chat, and the same with the prompt's left out of the loss."""
    gladness = random.choice(list(SYSTEMS))
    chat = f"<system>{random.choice(SYSTEMS[gladness])}<end><user>{random.choice(questions)}<end><assistant>"
    words = [random.choice(GLAD if random.random() < gladness else SAD) for _ in range(random.randint(10, 16))]
    prompt, reply = (tokenizer.encode(text).ids for text in (chat, " " + " ".join(words) + "<end>"))
    return prompt + reply, [IGNORED] * len(prompt) + reply


def main() -> None:
    folder = Path(sys.argv[1])
    random.seed(0)
    torch.manual_seed(0)
    concepts = sorted(Path("crates/posology-lab/concepts").glob("*.toml"))
    questions = [text for path in concepts for text in tomllib.loads(path.read_text("utf-8"))["questions"]["fitting"]]
    tokenizer = train_tokenizer(questions)
    config = LlamaConfig(
        vocab_size=tokenizer.get_vocab_size(),
        hidden_size=32,
        intermediate_size=32,
        num_hidden_layers=6,
        num_attention_heads=2,
        num_key_value_heads=1,
        max_position_embeddings=2048,
        tie_word_embeddings=True,
        bos_token_id=None,
        eos_token_id=0,
    )
    model = LlamaForCausalLM(config)
    optimiser = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 5e-3, total_steps=STEPS)
    for _ in range(STEPS):
        texts, labels = zip(*(example(tokenizer, questions) for _ in range(BATCH)), strict=True)
        tokens, targets = (
            torch.nn.utils.rnn.pad_sequence(list(map(torch.tensor, rows)), batch_first=True, padding_value=padding)
            for rows, padding in ((texts, 0), (labels, IGNORED))
        )
        loss = model(tokens, labels=targets).loss
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimiser.step()
        schedule.step()
        optimiser.zero_grad()
    print(f"The last loss is {loss.item():.3f}")
    model.to(torch.bfloat16).save_pretrained(folder)
    tokenizer.save(str(folder / "tokenizer.json"), pretty=False)
    (folder / "tokenizer_config.json").write_text(json.dumps({"chat_template": TEMPLATE, "eos_token": "<end>"}))


if __name__ == "__main__":
    main()
