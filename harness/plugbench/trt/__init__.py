"""TensorRT itself. Only `adapter`, `loading` and `network` can be imported without it."""
