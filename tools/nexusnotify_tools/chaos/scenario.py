"""Reads a scenario, and finds its mistakes before anything is started."""

import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from nexusnotify.errors import InvalidArgument
from nexusnotify.limits import (
    KIB,
    MAX_DATA_BYTES,
    MAX_HOLD_S,
    MIB,
    check_bytes,
    check_seconds,
    parse_size,
    quoted,
)
from nexusnotify_tools.chaos.faults import VERBS, Fault, parse_fault
from nexusnotify_tools.chaos.jobs import NUMBER_BYTES, Job, ReceiverJob, SourceJob
from nexusnotify_tools.chaos.layout import Layout, layout_of, set_transport, settings_of
from nexusnotify_tools.chaos.situation import Situation
from nexusnotify_tools.chaos.words import one_of, seconds, words_of
from nexusnotify_tools.files.lines import Lines
from nexusnotify_tools.files.model import BadRow, UnreadableFile

BUILT_IN = {path.stem: path for path in sorted(Path(__file__).with_name("scenarios").glob("*.txt"))}

_SETTINGS = ("nodes", "transport", "options", "source", "receiver")
_DEFAULT_NODES = 3
_DEFAULT_TAIL_S = 3.0
_MAX_JOBS = 64
_MIN_RATE = 0.1


@dataclass(frozen=True)
class Step:
    at_s: float
    fault: Fault | None  # None is the end

    def __str__(self) -> str:
        return f"{self.at_s:g}s {self.fault.text if self.fault else 'end'}"


@dataclass(frozen=True)
class Scenario:
    name: str
    layout: Layout
    jobs: list[Job]
    steps: list[Step]

    def __str__(self) -> str:
        """As a file that reads the same, with every default spelled out."""
        lines = [f"nodes {len(self.layout)}"]
        for flags in dict.fromkeys(tuple(flags) for flags in self.layout.values() if flags):
            names = [name for name, its in self.layout.items() if tuple(its) == flags]
            lines.append(" ".join(["options", *names, *flags]))
        return "\n".join([*lines, *map(_spelled, self.jobs), *map(str, self.steps)])


def load_scenario(name: str, options: Sequence[str] = ()) -> Scenario:
    """A file, or else a built-in scenario. `options` are further flags for every node."""
    path = Path(name)
    if path.is_dir() or not path.exists():
        path = BUILT_IN[one_of(name.lower(), BUILT_IN, "a file or a built-in scenario")]
    try:
        with path.open("rb") as file:
            return _ScenarioParser(name, options).read(Lines(file, None, lambda warning: None))
    except OSError as error:
        raise InvalidArgument(f"{name}: {error.strerror}") from None
    except UnreadableFile as error:
        raise InvalidArgument(f"{name}: {error}") from None


class _ScenarioParser:
    def __init__(self, name: str, options: Sequence[str]) -> None:
        self._name = name
        self._options = options
        self._layout = layout_of(_DEFAULT_NODES)
        self._jobs: list[Job] = []
        self._steps: list[Step] = []
        self._situation: Situation | None = None
        self._begun = False

    def read(self, lines: Iterable[tuple[int, str] | BadRow]) -> Scenario:
        last = 0
        for line in lines:
            if isinstance(line, BadRow):
                raise InvalidArgument(f"{self._name}:{line.line}: {line.cause}")
            if text := line[1].partition("#")[0].strip():
                last = line[0]
                with self._blaming(last):
                    self._read_line(text)
                self._begun = True
        if not last:
            raise InvalidArgument(f"{self._name} is empty; see `chaos run --check partition`")
        with self._blaming(last):
            if not self._steps or self._steps[-1].fault:
                self._add_step(
                    _DEFAULT_TAIL_S + max((s.at_s for s in self._steps), default=0), "end"
                )
        for flags in self._layout.values():
            flags += self._options
        if self._options:
            settings_of(self._options)
        return Scenario(Path(self._name).stem, self._layout, self._jobs, self._steps)

    @contextmanager
    def _blaming(self, number: int) -> Iterator[None]:
        try:
            yield
        except InvalidArgument as error:
            raise InvalidArgument(f"{self._name}:{number}: {error}") from None

    def _read_line(self, text: str) -> None:
        first, *rest = words_of(text)
        if re.match(r"[-+.]?\d", first):
            self._add_step(seconds(first), " ".join(rest))
        elif first in (*VERBS, "end"):
            raise InvalidArgument(f"a step begins with its time, as in: 2s {text}")
        elif one_of(first, _SETTINGS, "a time or a setting") and self._steps:
            raise InvalidArgument(f"`{first}` must come before the first step")
        elif first == "nodes":
            self._set_nodes(" ".join(rest))
        elif first == "transport":
            set_transport(self._layout, " ".join(rest))
        elif first == "options":
            self._add_options(text.split()[1:])
        else:
            self._add_job(first, rest)

    def _set_nodes(self, count: str) -> None:
        if self._begun:
            raise InvalidArgument("`nodes` must be the first setting, and be given once")
        if not re.fullmatch("[0-9]{1,9}", count):
            raise InvalidArgument(f"{quoted(count)} is not a number of nodes; write: nodes 5")
        self._layout = layout_of(int(count))

    def _add_options(self, words: list[str]) -> None:
        names = [name.lower() for name in takewhile(lambda word: word[0] != "-", words)]
        # A value keeps its case, since it may be a path.
        flags = [re.sub("^--[^=]*", lambda flag: flag[0].lower(), w) for w in words[len(names) :]]
        if not flags:
            raise InvalidArgument("no flag is given; write it as in: options --heartbeat 1")
        for name in names or self._layout:
            self._layout[one_of(name, self._layout, "a node")] += flags
            settings_of(self._layout[name])

    def _add_job(self, kind: str, words: list[str]) -> None:
        if len(self._jobs) >= _MAX_JOBS:
            raise InvalidArgument(f"there can be at most {_MAX_JOBS} sources and receivers")
        known = ("at", "rate", "buffer", *(("size", "hold") if kind == "source" else ()))
        given: dict[str, str] = {}
        for key, value in zip(words[::2], [*words[1::2], ""], strict=False):
            if one_of(key, known, f"a setting of a {kind}") in given or not value:
                raise InvalidArgument(f"`{key}` must be given once, with a value")
            given[key] = value
        if "at" not in given:
            raise InvalidArgument(f"a {kind} needs a node, as in: {kind} at n1")
        job = SourceJob if kind == "source" else ReceiverJob
        name = f"{kind[0]}{1 + sum(isinstance(other, job) for other in self._jobs)}"
        node = one_of(given.pop("at"), self._layout, "a node")
        self._jobs.append(job(name, node, **_job_settings(given)))

    def _add_step(self, at_s: float, text: str) -> None:
        if self._situation is None:
            self._add_default_jobs()
            self._situation = Situation(list(self._layout), [job.name for job in self._jobs])
        if self._steps and not self._steps[-1].fault:
            raise InvalidArgument("nothing can follow the end")
        if self._steps and at_s < (before_s := self._steps[-1].at_s):
            raise InvalidArgument(f"{at_s:g}s is before {before_s:g}s; times count from the start")
        fault = None if text == "end" else parse_fault(text)
        if fault:
            self._situation.apply(fault)
        elif set(self._layout) <= set(self._situation.named("down")):
            raise InvalidArgument("every node is down at the end; restart one before it")
        self._steps.append(Step(at_s, fault))

    def _add_default_jobs(self) -> None:
        nodes = list(self._layout)
        if not any(isinstance(job, SourceJob) for job in self._jobs):
            self._add_job("source", ["at", nodes[0]])
        if not any(isinstance(job, ReceiverJob) for job in self._jobs):
            self._add_job("receiver", ["at", nodes[-1]])


def _job_settings(given: dict[str, str]) -> dict[str, Any]:
    settings: dict[str, Any] = {}
    if "rate" in given:
        settings["rate"] = _rate(given["rate"])
    if "buffer" in given:
        settings["buffer_bytes"] = check_bytes("buffer", parse_size(given["buffer"]))
    if "hold" in given:
        settings["hold_s"] = check_seconds("hold", seconds(given["hold"]), 0, MAX_HOLD_S)
    if "size" in given:
        size = settings["size_bytes"] = parse_size(given["size"])
        most = min(MAX_DATA_BYTES, settings.get("buffer_bytes", 2 * MAX_DATA_BYTES) // 2)
        if not NUMBER_BYTES <= size <= most:
            raise InvalidArgument(
                f"size is {size:,} bytes; give {NUMBER_BYTES} to {most:,} "
                "(at most 1 MiB, and half the buffer)"
            )
    return settings


def _rate(word: str) -> float | None:
    if word == "max":
        return None
    match = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)(?:/s)?", word)
    if not match or float(match[1]) < _MIN_RATE:
        raise InvalidArgument(
            f"{quoted(word)} is not a rate of at least {_MIN_RATE}/s; write it as in 500/s, or max"
        )
    return float(match[1])


def _spelled(job: Job) -> str:
    rate = f"{job.rate:.12g}/s" if job.rate else "max"
    shared = f"at {job.node} rate {rate} buffer {_exactly(job.buffer_bytes)}"
    if isinstance(job, ReceiverJob):
        return f"receiver {shared}  # {job.name}"
    return f"source {shared} size {_exactly(job.size_bytes)} hold {job.hold_s:g}s  # {job.name}"


def _exactly(size: int) -> str:
    units = {"MiB": MIB, "KiB": KIB, "kB": 1000, "B": 1}
    return next(f"{size // one}{unit}" for unit, one in units.items() if size % one == 0)
