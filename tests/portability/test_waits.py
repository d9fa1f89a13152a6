"""On Windows, a signal does not break a wait for a lock. Nor does `interrupt_main`, anywhere."""

import subprocess
import sys

from tests.portability.test_commands import BARE

_PROGRAM = """
import _thread, asyncio, signal
from nexusnotify.sync import runner

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts with it ignored
runner.loop()
print("wake-ups go to", signal.set_wakeup_fd(-1))

async def for_ever():
    await asyncio.sleep(0.05)
    _thread.interrupt_main()
    await asyncio.Event().wait()

try:
    runner.run(for_ever())
except KeyboardInterrupt:
    print("interrupted")
"""


def test_ctrl_c_ends_a_blocking_call_and_the_programs_signals_stay_its_own() -> None:
    done = subprocess.run(
        [sys.executable, "-c", _PROGRAM], env=BARE, capture_output=True, text=True, timeout=60
    )
    assert (done.stdout, done.stderr) == ("wake-ups go to -1\ninterrupted\n", "")
