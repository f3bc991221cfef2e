"""Train a small transformer to write like Newton, one character at a time.

Stop it with Ctrl-C, and `--resume` goes on from the last checkpoint. On the same machine with the
same number of threads, it ends with the very bits of a run that was never stopped.

The text is the Queries that close Isaac Newton's "Opticks" (fourth edition, 1730), which is in the
public domain. Suzanne Lybarger, Steve Harris, Josephine Paolucci and the Online Distributed
Proofreading Team transcribed it. This copy is from the test data of Go 1.19, without the marks for
italics and with ligatures spelt out.
"""

import argparse
import sys
import tempfile
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from tqdm import trange

import tracejit as tj
from tracejit import nn, optim

WIDTH, HEADS, BLOCKS, CONTEXT = 64, 4, 2, 32
BATCH, STEPS, DROPOUT = 16, 2000, 0.05
CHECKPOINT_EVERY = 100

TEXT = " ".join((Path(__file__).parent / "data" / "opticks.txt").read_text("utf-8").split())
ALPHABET, TOKENS = np.unique(list(TEXT), return_inverse=True)
TRAINING, HELD_OUT = np.split(TOKENS, [len(TOKENS) * 9 // 10])

optimizer = optim.adamw(optim.warmup(optim.cosine_decay(0.01, STEPS - 100), 100), weight_decay=0.1)


def predict(params, tokens, rng=None):
    """The logits of the character after each one. With a generator, it applies dropout."""

    def drop(x):
        return nn.dropout(x, DROPOUT, rng, training=rng is not None)

    x = params["characters"][tokens] + params["positions"]
    for block in params["blocks"]:
        normed = nn.rms_norm(x)
        q, k, v = (
            (normed @ block[name]).reshape(*tokens.shape, HEADS, -1).swapaxes(1, 2)
            for name in ("query", "key", "value")
        )
        mixed = nn.attention(q, k, v, causal=True).swapaxes(1, 2).reshape(x.shape)
        x = x + drop(mixed @ block["merge"])
        x = x + drop(nn.relu(nn.rms_norm(x) @ block["up"]) @ block["down"])
    return nn.rms_norm(x) @ params["readout"]


def loss(params, passages, rng=None):
    return nn.cross_entropy(predict(params, passages[:, :-1], rng), passages[:, 1:], axis=-1)


@tj.jit
def train_step(params, state, passages, rng):
    """The loss, its gradient, the clipping and AdamW's update, compiled as one."""
    value, gradients = tj.value_and_grad(loss)(params, passages, rng)
    return value, *optimizer.update(params, optim.clip_by_global_norm(gradients, 1.0), state)


def initial_params(rng):
    def weights(inputs, outputs):
        return rng.normal(scale=0.5 / np.sqrt(inputs), size=(inputs, outputs)).astype(np.float32)

    def block():
        square = {name: weights(WIDTH, WIDTH) for name in ("query", "key", "value", "merge")}
        return {**square, "up": weights(WIDTH, 4 * WIDTH), "down": weights(4 * WIDTH, WIDTH)}

    return {
        "characters": weights(len(ALPHABET), WIDTH),
        "positions": weights(CONTEXT, WIDTH),
        "blocks": [block() for _ in range(BLOCKS)],
        "readout": weights(WIDTH, len(ALPHABET)),
    }


def train(checkpoint, resume=False, steps=STEPS):
    """A checkpoint holds all that the next step reads, and so the generator's state too."""
    rng = np.random.default_rng(0)
    if resume:
        params, state, losses, rng.bit_generator.state = tj.load(checkpoint)
        losses = list(losses)
    else:
        params, losses = initial_params(rng), []
        state = optimizer.init(params)

    passages = np.lib.stride_tricks.sliding_window_view(TRAINING, CONTEXT + 1)
    with trange(len(losses), steps, initial=len(losses), total=steps, unit="step") as progress:
        for step in progress:
            batch = passages[rng.integers(len(passages), size=BATCH)]
            value, params, state = train_step(params, state, batch, rng)
            losses.append(value)
            progress.set_postfix(loss=f"{value:.3f}", refresh=False)
            if (step + 1) % CHECKPOINT_EVERY == 0 or step + 1 == steps:
                tj.save((params, state, np.array(losses), rng.bit_generator.state), checkpoint)
    return params, losses


def write(params, length, rng):
    """Goes on from the start of the held-out text."""
    tokens, compiled = list(HELD_OUT[:CONTEXT]), tj.jit(predict)
    for _ in range(length):
        logits = compiled(params, np.array([tokens[-CONTEXT:]]))[0, -1]
        tokens.append(np.argmax(logits + 0.7 * rng.gumbel(size=len(logits))))
    return "".join(ALPHABET[tokens[CONTEXT:]])


def bigram_loss():
    """The score to beat: that of counting which character follows which."""
    counts = np.full((len(ALPHABET), len(ALPHABET)), 0.1)
    np.add.at(counts, (TRAINING[:-1], TRAINING[1:]), 1)
    return -np.mean(np.log(counts / counts.sum(1, keepdims=True))[HELD_OUT[:-1], HELD_OUT[1:]])


def plot(losses, held_out, baseline, path):
    figure = Figure(figsize=(6, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(losses, linewidth=0.5, label="training batches")
    axes.plot(len(losses), held_out, "o", label="held-out text")
    axes.axhline(baseline, color="gray", linestyle="--", label="bigram counts, held-out text")
    axes.set(title="Newton's Opticks", xlabel="Step", ylabel="Loss (nats for each character)")
    axes.legend()
    figure.savefig(path)


def main():
    folder = Path(tempfile.gettempdir())
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("plot", nargs="?", default=folder / "language_model.png")
    parser.add_argument("--checkpoint", type=Path, default=folder / "language_model.npz")
    parser.add_argument("--resume", action="store_true", help="go on from the checkpoint")
    options = parser.parse_args()
    if options.resume and not options.checkpoint.exists():
        parser.error(f"there is no checkpoint at {options.checkpoint}")

    print('Text: Isaac Newton, "Opticks" (1730), transcribed by Distributed Proofreaders')
    try:
        params, losses = train(options.checkpoint, options.resume)
    except KeyboardInterrupt:
        sys.exit("Stopped. Pass --resume to go on from the last checkpoint.")
    print(write(params, 300, np.random.default_rng(0)))

    passages = np.lib.stride_tricks.sliding_window_view(HELD_OUT, CONTEXT + 1)[::CONTEXT]
    held_out, baseline = tj.jit(loss)(params, passages), bigram_loss()
    print(f"Loss on held-out text: {held_out:.3f}, against {baseline:.3f} for bigram counts")
    if not held_out < baseline:
        sys.exit("The model is no better than bigram counts.")
    plot(losses, held_out, baseline, options.plot)
    print(f"Saved the plot as {options.plot}")


if __name__ == "__main__":
    main()
