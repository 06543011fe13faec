"""python -m runtime.jobs ORDER_FILE"""

import logging
import os
import sys
from pathlib import Path

from runtime.errors import InputError
from runtime.jobs.order import JobFolder, Order
from runtime.jobs.running import run_order

order = Order.model_validate_json(Path(sys.argv[1]).read_bytes())
folder = JobFolder(order.url)
outcome: dict[str, object]
try:
    outcome = {"result": run_order(order, lambda *progress: folder.write("progress", progress))}
except InputError as error:
    outcome = {"error": str(error)}
except Exception as error:
    logging.exception("The job failed.")
    outcome = {"error": f"{type(error).__name__}: {error}"}
folder.write("outcome", outcome)
# The Hub client's download threads cannot be cancelled, and a normal exit would wait for them.
os._exit(0)
