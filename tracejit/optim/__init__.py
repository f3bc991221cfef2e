"""Optimisers, schedules for their learning rates, and gradient clipping."""

from tracejit.optim.clipping import clip_by_global_norm
from tracejit.optim.optimizers import adam, adamw, sgd
from tracejit.optim.schedules import cosine_decay, warmup

__all__ = ["adam", "adamw", "clip_by_global_norm", "cosine_decay", "sgd", "warmup"]
