"""Lets `python -m nexusnotify_tools` stand in for the `nexusnotify` command."""

from nexusnotify_tools.cli import main

if __name__ == "__main__":
    main(prog_name="nexusnotify")
