"""Generate valid and invalid network flows as Tritscher et al. (2020) did, and benchmark them.

N-WGAN-GP (Ring et al., 2019) is a Wasserstein GAN with gradient penalty over flows encoded as
numbers in [0, 1]. Only TCP may set flags, and the generator's mistakes about that are the invalid
flows. Needs the `torch` extra.
"""

import argparse
import hashlib
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from ipaddress import IPv4Address
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor, nn

import whycheck as wc

WEEKDAYS = [f"weekday_{day}" for day in ("Mon", "Tue", "Wed", "Thu", "Fri", "Sat", "Sun")]
SOURCE = [f"source_{octet}" for octet in range(1, 5)]
DESTINATION = [f"destination_{octet}" for octet in range(1, 5)]
PROTOCOLS = ["protocol_ICMP", "protocol_UDP", "protocol_TCP"]
FLAGS = ["urg", "ack", "psh", "rst", "syn", "fin"]
GROUPS = {"weekday": WEEKDAYS, "source": SOURCE, "destination": DESTINATION, "protocol": PROTOCOLS}
# The protocol is relevant as a whole, since a group is relevant if any of its columns is.
VALID = wc.Rule(f"protocol_TCP or not ({' or '.join(FLAGS)})")

NOISE, HIDDEN, BATCH = 32, 128, 128
CRITIC_STEPS, PENALTY, LEARNING_RATE = 5, 10, 5e-4
SAMPLE_BATCH = 10_000


def read_cidds(path: Path) -> pd.DataFrame:
    """The ICMP, UDP and TCP flows of a CIDDS file, as numbers in their natural units."""
    raw = pd.read_csv(path, dtype=str, keep_default_na=False).map(str.strip)
    raw = raw[("protocol_" + raw["Proto"]).isin(PROTOCOLS)]
    if raw.empty:
        raise ValueError("it has no ICMP, UDP or TCP flow")
    seen = pd.to_datetime(raw["Date first seen"], format="ISO8601")
    if seen.isna().any():
        raise ValueError("a flow has no date")

    def parts(column: str, parse: Callable[[str], list[int]], names: list[str]) -> pd.DataFrame:
        return pd.DataFrame(map(parse, raw[column]), index=raw.index, columns=names)

    columns = [
        pd.DataFrame({name: seen.dt.day_of_week == day for day, name in enumerate(WEEKDAYS)}),
        ((seen - seen.dt.normalize()).dt.total_seconds() // 1).rename("time"),
        raw["Duration"].map(quantity).rename("duration"),
        parts("Src IP Addr", octets, SOURCE),
        (raw["Src Pt"].map(quantity) // 1).rename("source_port"),
        parts("Dst IP Addr", octets, DESTINATION),
        # ICMP has its type and code here, as in 3.3. The type is kept.
        (raw["Dst Pt"].map(quantity) // 1).rename("destination_port"),
        raw["Packets"].map(quantity).rename("packets"),
        raw["Bytes"].map(quantity).rename("bytes"),
        pd.DataFrame({name: "protocol_" + raw["Proto"] == name for name in PROTOCOLS}),
        parts("Flags", flag_bits, FLAGS),
    ]
    return pd.concat(columns, axis=1).astype(float).reset_index(drop=True)


def quantity(text: str) -> float:
    """A number, which may be abbreviated as in `1.2 M`."""
    factor = {"K": 1e3, "M": 1e6, "G": 1e9}.get(text[-1:])
    value = float(text[:-1]) * factor if factor else float(text)
    if not 0 <= value < np.inf:
        raise ValueError(f"`{text}` is not a quantity")
    return value


def octets(address: str) -> list[int]:
    """An anonymised host (`DNS`) or subnet (`10081_164`) gets made-up octets, always the same."""
    if address.count(".") == 3:
        return list(IPv4Address(address).packed)
    subnet, _, host = address.partition("_")
    if host.isdigit():
        return [*hashlib.sha256(subnet.encode()).digest()[:3], int(host)]
    return list(hashlib.sha256(address.encode()).digest()[:4])


def flag_bits(text: str) -> list[int]:
    """From `.AP.SF`, or from hexadecimal, which CIDDS uses when a congestion bit is set too."""
    if text.startswith("0x"):
        return [int(text, 16) >> bit & 1 for bit in range(5, -1, -1)]
    if len(text) != 6 or any(
        mark not in (".", on) for mark, on in zip(text, "UAPRSF", strict=True)
    ):
        raise ValueError(f"`{text}` is not a set of flags such as .AP.SF")
    return [int(mark != ".") for mark in text]


@dataclass(frozen=True)
class Encoding:
    """Seconds / 86400, octet / 255, port / 65535, and min-max for duration, packets and bytes."""

    low: "pd.Series[float]"
    span: "pd.Series[float]"

    @classmethod
    def of(cls, flows: pd.DataFrame) -> Self:
        low, span = pd.Series(0.0, flows.columns), pd.Series(1.0, flows.columns)
        span["time"] = 86_400
        span[SOURCE + DESTINATION] = 255
        span[["source_port", "destination_port"]] = 65_535
        for name in ("duration", "packets", "bytes"):
            low[name], span[name] = flows[name].min(), flows[name].max() - flows[name].min()
        return cls(low, span)

    def encode(self, flows: pd.DataFrame) -> Tensor:
        scaled = (flows - self.low) / self.span.replace(0, 1)
        return torch.tensor(scaled.to_numpy(), dtype=torch.float32)

    def decode(self, encoded: Tensor) -> pd.DataFrame:
        """The nearest flows in which every attribute has a value that it can take."""
        scaled = pd.DataFrame(encoded.double().numpy(), columns=self.low.index)
        natural = scaled.clip(0, 1) * self.span + self.low
        flows = natural.round().astype("int64").assign(duration=natural["duration"].round(3))
        flows["time"] = flows["time"].clip(upper=86_399)
        for names in (WEEKDAYS, PROTOCOLS):
            flows[names] = np.eye(len(names), dtype="int64")[
                scaled[names].to_numpy().argmax(axis=1)
            ]
        return flows


def network(inputs: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        *(nn.Linear(inputs, HIDDEN), nn.LeakyReLU(0.2)),
        *(nn.Linear(HIDDEN, HIDDEN), nn.LeakyReLU(0.2)),
        nn.Linear(HIDDEN, outputs),
    )


def train(real: Tensor, steps: int) -> nn.Module:
    """A generator from noise to encoded flows."""
    generator, critic = network(NOISE, real.shape[1]), network(real.shape[1], 1)
    generator.append(nn.Sigmoid())
    generator_adam, critic_adam = (
        torch.optim.Adam(each.parameters(), LEARNING_RATE, betas=(0.5, 0.9))
        for each in (generator, critic)
    )
    for _ in range(steps):
        for _ in range(CRITIC_STEPS):
            batch = real[torch.randint(len(real), (BATCH,))]
            fake = generator(torch.randn(BATCH, NOISE)).detach()
            between = torch.lerp(batch, fake, torch.rand(BATCH, 1)).requires_grad_()
            (slope,) = torch.autograd.grad(critic(between).sum(), between, create_graph=True)
            penalty = PENALTY * (slope.norm(dim=1) - 1).square().mean()
            descend(critic_adam, critic(fake).mean() - critic(batch).mean() + penalty)
        descend(generator_adam, -critic(generator(torch.randn(BATCH, NOISE))).mean())
    return generator.requires_grad_(False)


def descend(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    optimizer.zero_grad()
    torch.autograd.backward(loss)
    optimizer.step()


def sample(
    generator: Callable[[Tensor], Tensor], encoding: Encoding, each: int, most: int
) -> pd.DataFrame:
    """`each` valid and `each` invalid flows, all distinct, from at most `most` samples."""
    kept, drawn, invalid = pd.DataFrame(), 0, 0
    while len(kept) < 2 * each and drawn < most:
        flows = encoding.decode(generator(torch.randn(min(SAMPLE_BATCH, most - drawn), NOISE)))
        flows["y"] = VALID.evaluate(flows).astype("int64")
        drawn, invalid = drawn + len(flows), invalid + int((flows["y"] == 0).sum())
        kept = pd.concat([kept, flows]).drop_duplicates().groupby("y").head(each)
    if len(kept) < 2 * each:
        valid = kept["y"].sum()
        sys.exit(
            f"Error: {drawn:,} samples gave {valid:,} valid and {len(kept) - valid:,} invalid "
            f"distinct flows, and {each:,} of each are needed. Raise --max-samples, or train "
            "a different generator with other --steps or another --seed."
        )
    log(f"Drew {drawn:,} samples, of which {invalid / drawn:.1%} were invalid.")
    return kept.reset_index(drop=True)


def with_explanations(flows: pd.DataFrame) -> pd.DataFrame:
    relevant = VALID.relevance(flows).to_numpy()
    return flows.assign(explanation=[str(flows.columns[row].tolist()) for row in relevant])


def marginals(**samples: pd.DataFrame) -> pd.DataFrame:
    """Each column's mean and standard deviation, a sample beside the other."""
    figures = {name: flows.agg(["mean", "std"]).T for name, flows in samples.items()}
    return pd.concat(figures, axis=1)


def flags_by_kind(flows: pd.DataFrame) -> pd.DataFrame:
    """How many flows of each protocol and class there are, and how many set each flag."""
    protocol = flows[PROTOCOLS].idxmax(axis=1).rename("protocol")
    return flows.assign(flows=1).groupby([protocol, "y"])[["flows", *FLAGS]].sum()


def log(message: str) -> None:
    print(message, file=sys.stderr)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("it must be 1 or more")
    return int(text)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cidds", type=Path, help="a CSV file of CIDDS flows")
    parser.add_argument("--out", type=Path, required=True, help="the gold file to write")
    parser.add_argument("--steps", type=positive, default=3_000, help="updates of the generator")
    parser.add_argument("--each", type=positive, default=2_048, help="flows of each class")
    parser.add_argument("--max-samples", type=positive, default=5_000_000, help="when to give up")
    parser.add_argument("--max-rows", type=positive, help="the most flows to explain")
    parser.add_argument("--jobs", type=positive, help="worker processes of the benchmark")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    if options.out.exists() or not options.out.parent.is_dir():
        parser.error(f"--out must be a new file in an existing folder, and {options.out} is not")
    try:
        real = read_cidds(options.cidds)
    except KeyError as error:
        parser.error(f"{options.cidds} is not a CIDDS file: it has no column {error}")
    except (OSError, ValueError) as error:
        parser.error(f"cannot read {options.cidds}: {error}")

    torch.manual_seed(options.seed)
    torch.set_num_threads(1)  # Results would otherwise depend on the number of cores.
    encoding, started = Encoding.of(real), time.perf_counter()
    log(f"Training on {len(real):,} ICMP, UDP and TCP flows.")
    generator = train(encoding.encode(real), options.steps)
    log(f"Trained in {time.perf_counter() - started:.0f} s.")
    generated = encoding.decode(generator(torch.randn(SAMPLE_BATCH, NOISE)))
    log(marginals(real=real, generated=generated).to_string(float_format="{:,.3f}".format))

    flows = sample(generator, encoding, options.each, options.max_samples)
    with_explanations(flows).to_csv(options.out, index=False)
    log(f"Wrote {options.out}:\n{flags_by_kind(flows).to_string()}")
    log(
        "A flag that few invalid flows set, or that nearly all TCP flows set, lets a network be "
        "right without using the rule. That counts against every explainer below."
    )
    result = wc.bench(
        data=options.out,
        groups=GROUPS,
        repeats=1,
        max_rows=options.max_rows,
        seed=options.seed,
        jobs=options.jobs,
    )
    print(result)


if __name__ == "__main__":
    main()
