"""Loads pretrained weights and tokenizers, with errors that name the cause."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

from safetensors import SafetensorError
from transformers.utils import logging

from .errors import JailbenchError


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Report a failure to load `name`, and keep transformers' own bars out of ours."""
    mute = logging.is_progress_bar_enabled()
    if mute:
        logging.disable_progress_bar()
    try:
        # Given pickled weights, transformers would ask a bot to open a pull request on their hub.
        with patch.dict(os.environ, DISABLE_SAFETENSORS_CONVERSION="1"):
            yield
    except (ImportError, OSError, ValueError, SafetensorError) as error:
        raise JailbenchError(f"cannot load {name}: {error}") from None
    finally:
        if mute:
            logging.enable_progress_bar()


def whole_model(loader: Any, name: str, **options: Any) -> Any:
    """`from_pretrained`, except that weights left at random values are an error."""
    model, report = loader.from_pretrained(name, output_loading_info=True, **options)
    if missing := sorted(report["missing_keys"]):
        raise JailbenchError(
            f"{name} lacks {len(missing)} of the weights of a {type(model).__name__}, "
            f"such as {missing[0]}"
        )
    return model
