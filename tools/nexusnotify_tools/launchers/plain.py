"""Runs the `nexusnotify` command until the parent process ends."""

from nexusnotify_tools.cli import main
from nexusnotify_tools.processes import follow_parent

if __name__ == "__main__":
    follow_parent()
    main(prog_name="nexusnotify")
