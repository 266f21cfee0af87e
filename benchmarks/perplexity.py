"""What quantising costs: a model's perplexity on a text, before and after.

    python benchmarks/perplexity.py wikitext-2/test.txt --device cpu

The text's first tokens are cut into windows that do not overlap, and each token is predicted from
those before it in its window. Every linear layer runs through our kernels. The change has a
standard error over the windows, and "same token" is how often the likeliest token is that of the
16-bit model.
"""

import argparse
from pathlib import Path
from unittest import mock

import torch
import transformers
from torch.nn import functional

from warpwave.torch import always_serve, from_pretrained
from warpwave.torch.quantization import layer

# Each one's `quantize`, and whether its inputs are quantised too, whatever the device.
CASES = {
    "bfloat16": (None, False),
    "fp8 weights": ("fp8", False),
    "fp8 weights and inputs": ("fp8", True),
    "int4 weights": ("int4", False),
}


@torch.no_grad()
def predictions(model, windows):
    """Each window's mean loss, and the likeliest tokens."""
    losses, likeliest = [], []
    for window in windows.to(model.device):
        logits = model(window[None], use_cache=False).logits[0, :-1].float()
        losses.append(functional.cross_entropy(logits, window[1:]))
        likeliest.append(logits.argmax(-1))
    return torch.stack(losses), torch.stack(likeliest)


def main(arguments=None):
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("text", type=Path)
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--device")
    parser.add_argument("--windows", type=int, default=16)
    parser.add_argument("--length", type=int, default=512, help="of a window, in tokens")
    options = parser.parse_args(arguments)
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.model)
    tokens = tokenizer(options.text.read_text(encoding="utf-8"), return_tensors="pt").input_ids[0]
    if len(tokens) < (count := options.windows * options.length):
        parser.error(f"the text has {len(tokens)} tokens, and the windows need {count}")
    windows, baseline = tokens[:count].view(options.windows, -1), None
    print(f"{options.model}: {options.windows} windows of {options.length} tokens")
    for name, (quantize, has_8_bit_inputs) in CASES.items():
        model = from_pretrained(options.model, options.device, quantize=quantize, dtype="bfloat16")
        with always_serve(), mock.patch.object(layer, "has_8_bit_mma") as has_8_bit_mma:
            has_8_bit_mma.return_value = has_8_bit_inputs
            losses, likeliest = predictions(model, windows)
        line = f"  {name:22} {losses.mean().exp():7.3f}"
        if baseline:
            extra, same = losses - baseline[0], (likeliest == baseline[1]).float().mean()
            error = extra.mean().exp() * extra.std() / len(extra) ** 0.5
            line += f"  {extra.mean().expm1():+6.1%} ± {error:.1%}, same token {same:.1%}"
        baseline = baseline or (losses, likeliest)
        print(line, flush=True)


if __name__ == "__main__":
    main()
