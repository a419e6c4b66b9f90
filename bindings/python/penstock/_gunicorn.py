"""Without --preload, each of gunicorn's workers loads the rules by itself, whenever it starts."""

import sys
import time
import traceback
from typing import Any

RETRY_PAUSE_S = 2


def _booting_worker() -> Any:
    """gunicorn shows an app its worker only through the stack."""
    worker_class = getattr(sys.modules.get("gunicorn.workers.base"), "Worker", ())
    for frame, _ in traceback.walk_stack(None) if worker_class else ():
        if frame.f_code.co_name == "load_wsgi" and isinstance(
            worker := frame.f_locals.get("self"), worker_class
        ):
            return worker
    return None


def spare_the_other_workers() -> None:
    """Call it when the rules cannot be loaded. gunicorn stops altogether if a worker fails to boot,
    which is right only for its first ones. One that has booted is just replaced, and at once."""
    worker = _booting_worker()
    if worker and worker.age > worker.cfg.workers:
        worker.booted = True
        time.sleep(RETRY_PAUSE_S)
