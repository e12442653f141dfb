"""Waymo's official op as a worker process, since it pins its own Python, NumPy and JAX.

The worker runs this file as a script. It loads the inputs once, and then answers each line on
its standard input with one evaluation.
"""

import contextlib
import json
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

METRICS = ("min_ade", "min_fde", "miss_rate", "overlap_rate", "mean_average_precision")


@contextlib.contextmanager
def official_op(
    python: str, arrays: Mapping[str, Any], config: Mapping[str, Any]
) -> Iterator[Callable[[], dict[str, np.ndarray]]]:
    """Yields a function that runs the op on `arrays` and returns its [3, S] tables."""
    with tempfile.TemporaryDirectory() as folder:
        inputs, log = Path(folder, "inputs.npz"), Path(folder, "log")
        np.savez(inputs, **arrays)
        command = [python, "-I", __file__, str(inputs), json.dumps(config)]
        with (
            log.open("w") as errors,
            subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=errors, text=True
            ) as worker,
        ):

            def evaluate() -> dict[str, np.ndarray]:
                assert worker.stdout is not None
                print(file=worker.stdin, flush=True)
                if not (answer := worker.stdout.readline()):
                    raise RuntimeError(f"The official op failed:\n{log.read_text()[-2000:]}")
                return {name: np.reshape(row, (3, -1)) for name, row in json.loads(answer).items()}

            yield evaluate


def _serve(inputs: str, settings: str) -> None:
    import tensorflow as tf
    from google.protobuf import json_format
    from waymo_open_dataset.metrics.ops import py_metrics_ops
    from waymo_open_dataset.protos import motion_metrics_pb2

    config = json_format.Parse(settings, motion_metrics_pb2.MotionMetricsConfig())
    tensors = {name: tf.constant(array) for name, array in np.load(inputs).items()}
    for _ in sys.stdin:
        tables = py_metrics_ops.motion_metrics(config=config.SerializeToString(), **tensors)
        rows = [table.numpy().tolist() for table in tables]
        print(json.dumps(dict(zip(METRICS, rows, strict=True))), flush=True)


if __name__ == "__main__":
    _serve(*sys.argv[1:])
