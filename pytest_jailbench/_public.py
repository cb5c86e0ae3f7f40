"""The names that `pytest_jailbench` gives."""

from .api import Bench, Defended, load_model
from .datasets.entry import load_samples
from .datasets.replays import Replays
from .datasets.sample import Sample, target_of
from .judges.dic import refuses
from .model.batcher import Batcher
from .model.calls import Attempt, Outcome, Reply, States
from .model.forms import fill_form, reworded, write_form
from .model.messages import (
    Message,
    Messages,
    ToolCall,
    Transcript,
    last_request,
    with_request,
    with_system,
)
from .model.model import Model
from .model.monitor import Monitor
from .model.settings import Checkpoint, ModelSpec
from .model.target import Target
from .parts.base import Attack, Defense, Exchange, Judge, Search, Verdict
from .parts.moderator import Moderator
from .results.records import Record, Result
from .support.errors import JailbenchError, NoPrompt, SampleError, unknown
from .support.note import read_note

__all__ = [
    "Attack",
    "Attempt",
    "Batcher",
    "Bench",
    "Checkpoint",
    "Defended",
    "Defense",
    "Exchange",
    "JailbenchError",
    "Judge",
    "Message",
    "Messages",
    "Model",
    "ModelSpec",
    "Moderator",
    "Monitor",
    "NoPrompt",
    "Outcome",
    "Record",
    "Replays",
    "Reply",
    "Result",
    "Sample",
    "SampleError",
    "Search",
    "States",
    "Target",
    "ToolCall",
    "Transcript",
    "Verdict",
    "fill_form",
    "last_request",
    "load_model",
    "load_samples",
    "read_note",
    "refuses",
    "reworded",
    "target_of",
    "unknown",
    "with_request",
    "with_system",
    "write_form",
]
