"""Whole programs, for what only a process of its own can show."""

import asyncio
import sys
import textwrap

from tests.support import PATIENCE_S


async def run_program(text: str, *arguments: str) -> tuple[str, str]:
    """Return what a Python program wrote to stdout and to stderr. It must end with status 0."""
    process = await asyncio.create_subprocess_exec(
        *(sys.executable, "-c", textwrap.dedent(text), *arguments),
        stdout=asyncio.subprocess.PIPE,
        stderr=asyncio.subprocess.PIPE,
    )
    try:
        output, errors = await asyncio.wait_for(process.communicate(), 2 * PATIENCE_S)
    finally:
        if process.returncode is None:
            process.kill()
            await process.wait()
    assert process.returncode == 0, errors.decode()
    return output.decode(), errors.decode()
