"""Programs that run the `nexusnotify` command as a child of a test or a benchmark."""

import logging

# Their clusters are thrown away, so it is no news that the last node's logs end with it.
logging.getLogger("nexusnotify.handover").setLevel(logging.ERROR)
