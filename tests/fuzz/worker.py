"""One target under atheris: `python -m tests.fuzz.worker NAME CORPUS [libFuzzer's flags]`.

With a finding's file in place of the corpus, it runs that input alone.
"""

import random
import sys
from pathlib import Path

import atheris

from tests.fuzz.mutation import mutated
from tests.fuzz.target import Target

_OURS = ["nexusnotify", "nexusnotify_overlay", "nexusnotify_tools", "nexusnotify_transports"]
# atheris never frees the result of a comparison that it traces, and here those are arrays.
_UNTRACED = [f"nexusnotify.geo.{name}" for name in ("areas", "figures", "relations", "tangles")]


def _mutate(data: bytes, max_size: int, seed: int) -> bytes:
    def mutate_bytes(part: bytes) -> bytes:
        return atheris.Mutate(part or b"\0", len(part) + 64)

    rng = random.Random(seed)
    if rng.random() < 0.15:
        return atheris.Mutate(data, max_size)
    return (data[:1] + mutated(data[1:], rng, mutate_bytes))[:max_size]


def main() -> None:
    name, corpus = sys.argv[1], Path(sys.argv[2])
    # Making the seeds and running them loads what is imported only when it is used.
    with atheris.instrument_imports(include=_OURS, exclude=_UNTRACED):
        target = Target(name)
        for number, seed in enumerate(target.seeds()):
            target.run(seed)
            if corpus.is_dir():
                (corpus / f"seed-{number}").write_bytes(seed)

    def run(data: bytes) -> None:
        target.run(data)

    atheris.Setup([sys.argv[0], *sys.argv[2:]], run, custom_mutator=_mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
