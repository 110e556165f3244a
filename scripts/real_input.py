#!/usr/bin/env python3
"""Multiplies real activations by a real weight with `anygemm multiply`, and compares the result with NumPy's.

The weight is the first feed-forward layer of sentence-transformers/all-MiniLM-L6-v2, and the activations are that
model's embeddings of 197 tokens. It needs numpy and safetensors, and huggingface_hub unless --model is given.
"""

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

WEIGHT = "encoder.layer.0.intermediate.dense.weight"
TOKENS = 197
# Twice each type's unit roundoff covers rounding both inputs and the output; f32 also sums 384 terms.
TOLERANCES = {"f32": 2.0**-20, "f16": 2.0**-10, "bf16": 2.0**-7}


def download() -> str:
    from huggingface_hub import hf_hub_download

    return str(hf_hub_download("sentence-transformers/all-MiniLM-L6-v2", "model.safetensors"))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("command", help="the anygemm binary")
    parser.add_argument("devices", nargs="+", help="such as cpu, opencl or cuda")
    parser.add_argument("--model", help="model.safetensors, or a file with its embeddings and that weight")
    args = parser.parse_args()
    model = args.model or download()

    tensors = load_file(model)
    x = tensors["embeddings.word_embeddings.weight"][-TOKENS:]
    x = x + tensors["embeddings.position_embeddings.weight"][:TOKENS]
    x = (x - x.mean(axis=1, keepdims=True)) / x.std(axis=1, keepdims=True)
    x = x * tensors["embeddings.LayerNorm.weight"] + tensors["embeddings.LayerNorm.bias"]
    expected = x.astype(np.float64) @ tensors[WEIGHT].T.astype(np.float64)

    wrong = False
    with tempfile.TemporaryDirectory() as folder:
        activations, result = Path(folder, "x.npy"), Path(folder, "y.npy")
        np.save(activations, x)
        multiply = [args.command, "multiply", activations, f"{model}:{WEIGHT}", "--transpose-b", "-o", result]
        for device in args.devices:
            for dtype, tolerance in TOLERANCES.items():
                subprocess.run([*multiply, "--device", device, "--as", dtype], check=True)
                error = np.linalg.norm(np.load(result) - expected) / np.linalg.norm(expected)
                print(f"{device} {dtype}: relative error {error:.1e}, at most {tolerance:.1e}")
                wrong |= not error <= tolerance
    return int(wrong)


if __name__ == "__main__":
    sys.exit(main())
