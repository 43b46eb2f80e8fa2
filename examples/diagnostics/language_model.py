"""A report on the units and heads of a real language model, with padding masked out.

    pip install transformers
    python -m examples.diagnostics.language_model gpt2
    python -m examples.diagnostics.language_model smollm2

The first run downloads 550 MB or 270 MB.
The text is Python's language reference, as `help` shows it.
"""

import sys
from pydoc_data.topics import topics

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jact import diagnostics

from .. import gpt2, smollm2

MODELS = {"gpt2": gpt2, "smollm2": smollm2}
BATCHES, ROWS, LENGTH = 6, 4, 96


def tokenize_topics(tokenizer, pad_id):
    """Returns the first long paragraph of each topic as padded rows of token ids."""
    paragraphs = ([p for p in text.split("\n\n") if len(p) > 250] for text in topics.values())
    texts = list(
        dict.fromkeys(" ".join(candidates[0].split()) for candidates in paragraphs if candidates)
    )
    tokenizer.enable_truncation(LENGTH)
    tokenizer.enable_padding(length=LENGTH, pad_id=pad_id)
    return np.array([tokenizer.encode(text).ids for text in texts[: BATCHES * ROWS]])


def print_summary(name, report):
    print(f"| {name} | In all | Dead | Saturated | Dormant | Sparse |\n|" + " --- |" * 6)
    for kind in ("units", "heads"):
        sites = [site for site in report.sites if site.kind == kind]
        verdicts = ("dead", "saturated", "dormant", "sparse")
        counts = [sum(getattr(site, verdict).sum() for site in sites) for verdict in verdicts]
        total = sum(site.dead.size for site in sites)
        title = f"{len(sites)} × `{sites[0].function}`, {sites[0].samples.min():,} tokens"
        print(f"| {title} | {total:,} {kind} | {' | '.join(f'{n:,}' for n in counts)} |")


def main(model):
    config, weights, tokenizer = model.load_checkpoint()
    weights = jax.tree.map(lambda x: x.astype(jnp.float32), weights)
    pad_id = tokenizer.token_to_id("<|endoftext|>")
    tokens = tokenize_topics(tokenizer, pad_id)

    def compute_loss(weights, tokens):
        logits = model.forward(config, weights, tokens)
        losses = optax.softmax_cross_entropy_with_integer_labels(logits[:, :-1], tokens[:, 1:])
        return jnp.mean(losses, where=tokens[:, 1:] != pad_id)

    batches = np.split(tokens, BATCHES)
    report = diagnostics.diagnose(
        compute_loss, weights, batches, mask=lambda _, tokens: tokens != pad_id
    )
    print_summary(model.MODEL.partition("/")[2], report)

    assert not report.unseen
    for site in report.sites:
        assert np.all(site.samples == np.sum(tokens != pad_id))
        assert site.dead.mean() < 0.01, "a trained model has few dead units, if any"
        assert not site.vanishing
        assert site.kind == "heads" or site.obstacle is None


if __name__ == "__main__":
    main(MODELS[sys.argv[1]])
