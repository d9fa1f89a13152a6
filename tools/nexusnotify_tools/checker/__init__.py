"""Records what happened in a run, simulated or real, and judges it against the promise."""

from nexusnotify_tools.checker.history import History
from nexusnotify_tools.checker.judge import check
from nexusnotify_tools.checker.recorder import Recorder
from nexusnotify_tools.checker.timeline import timeline
from nexusnotify_tools.checker.verdict import Verdict, Violation

__all__ = ["History", "Recorder", "Verdict", "Violation", "check", "timeline"]
