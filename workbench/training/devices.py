"""Where and in what precision a model trains."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext

from workbench.backend import keras, tf
from workbench.errors import check_choice, counted
from workbench.parallel import cores


class Device:
    """The GPUs if there are any, else the CPU. Options left as None are on for GPUs and off otherwise."""

    def __init__(
        self, devices: Sequence[str] | None = None, mixed_precision: bool | None = None, xla: bool | None = None
    ) -> None:
        present = [device.name.removeprefix("/device:") for device in tf.config.list_logical_devices()]
        self.names = [devices] if isinstance(devices, str) else list(devices or [])
        self.names = self.names or [name for name in present if name.startswith("GPU")] or ["CPU:0"]
        for name in self.names:
            check_choice("A device", name, present)
        self.is_gpu = self.names[0].startswith("GPU")
        self.mixed_precision = self.is_gpu if mixed_precision is None else mixed_precision
        # XLA cannot compile the exchange of gradients between devices.
        self.xla = (self.is_gpu if xla is None else xla) and len(self.names) == 1
        self._mirrored = tf.distribute.MirroredStrategy(self.names) if len(self.names) > 1 else None

    @contextmanager
    def scope(self) -> Iterator[None]:
        """Build and fit inside this, in the thread that trains: Keras keeps its precision by thread."""
        before = keras.config.dtype_policy()
        keras.config.set_dtype_policy("mixed_float16" if self.mixed_precision else "float32")
        # One GPU is TensorFlow's default place; naming it would drag the input pipeline there too.
        place = nullcontext() if self.names == ["GPU:0"] else tf.device(self.names[0])
        try:
            with self._mirrored.scope() if self._mirrored else place:
                yield
        finally:
            keras.config.set_dtype_policy(before)

    def __str__(self) -> str:
        if self.is_gpu:
            details = tf.config.experimental.get_device_details(tf.config.list_physical_devices("GPU")[0])
            where = f"the GPU ({details.get('device_name', self.names[0])})"
        else:
            where = f"the CPU ({counted(cores(), 'core')})"
        extras = (
            (f"mirrored over {len(self.names)} devices", self._mirrored),
            ("mixed precision", self.mixed_precision),
            ("XLA", self.xla),
        )
        return ", ".join([where, *(text for text, is_on in extras if is_on)])
