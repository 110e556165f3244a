"""Draws products as real programs have them, and prints them as a problem file.

usage: workloads.py SEED COUNT

Every third problem has an operand or a result whose lines do not start on 16 bytes; its group ends in "-unaligned".
"""

import csv
import math
import random
import sys
from collections.abc import Callable
from typing import NamedTuple

BYTES = {"bf16": 2, "f16": 2, "e4m3": 1, "i8": 1, "tf32": 4, "f32": 4, "f64": 8, "c32": 8, "c64": 16}
OUTPUT_BYTES = BYTES | {"e4m3": 2, "i8": 4}
# A problem is drawn again unless it does this many multiply-adds, and takes at most this much memory.
LEAST_WORK, MOST_BYTES = 2e6, 6e8
MOST_WORK = {"f32": 4e10, "f64": 4e10, "c32": 1e10, "c64": 1e10, "tf32": 2e11}
MOST_WORK_OTHERWISE = 4e11


class Product(NamedTuple):
    input: str
    m: int
    n: int
    k: int
    batch: int = 1
    layout: str = "rc"

    def is_aligned(self) -> bool:
        lines = (self.k if self.layout[0] == "r" else self.m, self.n if self.layout[1] == "r" else self.k)
        return all(line * BYTES[self.input] % 16 == 0 for line in lines) and self.n * OUTPUT_BYTES[self.input] % 16 == 0

    def is_of_a_fair_size(self) -> bool:
        work, most = self.m * self.n * self.k * self.batch, MOST_WORK.get(self.input, MOST_WORK_OTHERWISE)
        memory = (self.m + self.n) * self.k * BYTES[self.input] + self.m * self.n * OUTPUT_BYTES[self.input]
        return LEAST_WORK <= work <= most and memory * self.batch <= MOST_BYTES


def spread(dice: random.Random, low: int, high: int) -> int:
    """Each doubling is as likely as the next."""
    return round(math.exp(dice.uniform(math.log(low), math.log(high))))


def layer(dice: random.Random, dtype: str, rows: int, inputs: int, outputs: int) -> Product:
    """A linear layer's forward pass, or the gradient of its input or of its weights."""
    forward = Product(dtype, rows, outputs, inputs)
    backward = [Product(dtype, rows, inputs, outputs, 1, "rr"), Product(dtype, outputs, inputs, rows, 1, "cr")]
    return dice.choice([forward, forward, *backward])


def attention(dice: random.Random, dtype: str, tokens: int, head: int, batch: int) -> Product:
    scores, values = Product(dtype, tokens, tokens, head, batch), Product(dtype, tokens, head, tokens, batch, "rr")
    return dice.choice([scores, values, values._replace(layout="cr")])


def weights(dice: random.Random) -> tuple[int, int]:
    """The inputs and outputs of one layer of a language model."""
    widths = [(768, 3072), (896, 4864), (1024, 4096), (1536, 8960), (2048, 5632), (2560, 10240), (3072, 8192)]
    width, inner = dice.choice([*widths, (3584, 18944), (4096, 11008), (5120, 13824), (7168, 2048), (8192, 7168)])
    words = dice.choice([30522, 32000, 32001, 49152, 50257, 50304, 128256])
    return dice.choice([(width, width), (width, 3 * width), (width, inner), (inner, width), (width, words)])


def decoding(dice: random.Random) -> Product:
    inputs, outputs = weights(dice)
    dtype = dice.choice(["bf16", "bf16", "f16", "e4m3", "i8"] if outputs % 16 == 0 else ["bf16", "f16"])
    return Product(dtype, spread(dice, 1, 256), outputs, inputs)


def language(dice: random.Random) -> Product:
    inputs, outputs = weights(dice)
    tokens = dice.choice([spread(dice, 256, 16384), 512 * spread(dice, 1, 32)])
    if outputs % 16 == 0 and dice.random() < 0.2:
        return Product(dice.choice(["e4m3", "i8"]), tokens, outputs, inputs)
    if dice.random() < 0.15:
        rank = dice.choice([8, 16, 32, 64])
        inputs, outputs = dice.choice([(inputs, rank), (rank, outputs)])
    return layer(dice, dice.choice(["bf16", "bf16", "f16", "tf32"]), tokens, inputs, outputs)


def transformer(dice: random.Random, tokens: int, widths: list[int], classes: list[int]) -> Product:
    width, samples, dtype = dice.choice(widths), spread(dice, 1, 64), dice.choice(["f16", "f16", "bf16", "tf32", "f32"])
    if dice.random() < 0.3:
        return attention(dice, dtype, tokens, 64, samples * width // 64)
    shapes = [(width, width), (width, 3 * width), (width, 4 * width), (4 * width, width), (width, dice.choice(classes))]
    return layer(dice, dtype, samples * tokens, *dice.choice(shapes))


def speech(dice: random.Random) -> Product:
    frames = dice.choice([1500, 448, spread(dice, 100, 1600)])
    return transformer(dice, frames, [256, 384, 512, 768, 1024, 1280], [29, 80, 1025, 5000, 51865])


def vision(dice: random.Random) -> Product:
    patches = dice.choice([49, 50, 196, 197, 256, 257, 577, 1024, 4096])
    return transformer(dice, patches, [192, 384, 768, 1024, 1152], [10, 91, 1000, 21843])


def convolution(dice: random.Random) -> Product:
    """Each output pixel's patch is a row."""
    side, channels = dice.choice([(112, 32), (56, 64), (35, 96), (28, 128), (14, 256), (13, 384), (7, 512)])
    shapes = [(9 * channels, channels), (channels, 4 * channels), (4 * channels, channels)]
    inputs, outputs = dice.choice([*shapes, (147, 64) if side > 50 else (4 * channels, 255)])
    dtype = dice.choice(["f16", "bf16", "tf32"])
    return layer(dice, dtype, spread(dice, 1, 128) * side * side, inputs, outputs)


def science(dice: random.Random) -> Product:
    size, panel, tall = spread(dice, 300, 6000), dice.choice([32, 64, 128, 256]), spread(dice, 10_000, 1_000_000)
    few, order = spread(dice, 4, 100), spread(dice, 6, 128)
    dtype = dice.choice(["f64", "f64", "f32", "f32", "c32", "c64"])
    square = Product(dtype, size, size, size, 1, dice.choice(["rr", "rc", "cr", "cc"]))
    update, elements = Product(dtype, size, size, panel), Product(dtype, order, order, order, tall // 50, "rr")
    gram, rotation = Product(dtype, few, few, tall, 1, "cr"), Product(dtype, tall, few, few, 1, "rr")
    return dice.choice([square, update, elements, gram, rotation])


FIELDS: list[Callable[[random.Random], Product]] = [decoding, language, language, speech, vision, convolution, science]


def main() -> None:
    if len(sys.argv) != 3 or not all(argument.isdecimal() for argument in sys.argv[1:]):
        sys.exit(__doc__)
    dice, rows = random.Random(int(sys.argv[1])), csv.writer(sys.stdout, lineterminator="\n")
    rows.writerow(["group", *Product._fields])
    for number in range(int(sys.argv[2])):
        field, aligned = FIELDS[number % len(FIELDS)], number % 3 != 2
        product = field(dice)
        while product.is_aligned() != aligned or not product.is_of_a_fair_size():
            product = field(dice)
        rows.writerow([field.__name__ + ("" if aligned else "-unaligned"), *product])


if __name__ == "__main__":
    main()
