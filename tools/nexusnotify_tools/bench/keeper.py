"""Runs the program in its arguments, and ends it when the parent ends. Its log is discarded."""

import signal
import subprocess
import sys

from nexusnotify_tools.processes import follow_parent

if __name__ == "__main__":
    kept = subprocess.Popen(sys.argv[1:], stdin=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    signal.signal(signal.SIGTERM, lambda *_: kept.kill())
    follow_parent()
    sys.exit(kept.wait())
