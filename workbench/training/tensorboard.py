"""TensorBoard logs, written with TensorBoard's own classes so that no backend needs TensorFlow for them."""

import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from workbench.errors import WorkbenchError
from workbench.image import codec
from workbench.image.pixels import Pixels

try:
    from tensorboard.compat.proto.event_pb2 import Event
    from tensorboard.plugins.image.metadata import create_summary_metadata
    from tensorboard.plugins.scalar.summary_v2 import scalar_pb
    from tensorboard.summary.writer.event_file_writer import EventFileWriter
    from tensorboard.util.tensor_util import make_tensor_proto
except ImportError as error:
    raise WorkbenchError(
        'TensorBoard is not installed. Run pip install ".[tensorboard]" in the workbench folder.'
    ) from error


class Log:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._writer: EventFileWriter | None = None

    def add(self, epoch: int, scores: Mapping[str, float], images: Sequence[Pixels]) -> None:
        self._writer = self._writer or EventFileWriter(str(self._folder))
        event = Event(wall_time=time.time(), step=epoch)
        for name, value in scores.items():
            event.summary.MergeFrom(scalar_pb(name, value))
        height, width, _ = images[0].shape
        content = [b"%d" % width, b"%d" % height, *(codec.encode(pixels, "png") for pixels in images)]
        metadata = create_summary_metadata(None, None)
        event.summary.value.add(tag="distorted", metadata=metadata, tensor=make_tensor_proto(content))
        self._writer.add_event(event)
        self._writer.flush()

    def close(self) -> None:
        if self._writer:
            self._writer.close()
