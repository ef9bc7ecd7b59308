"""Imported last by the process that runs are forked from: does once what each run would otherwise do again."""

import gc
from collections.abc import Iterator
from importlib import import_module

from pydantic import BaseModel
from sqlalchemy.orm import configure_mappers

# Imported at first use by Prefect or SQLAlchemy.
_LATE_IMPORTS = (
    "anyio._backends._asyncio",
    "prefect.task_engine",
    "prefect.utilities.visualization",
    "sqlalchemy.dialects.postgresql",
    "sqlalchemy.dialects.sqlite",
)
_MODELS_IN = (
    "rules.",
    "prefect.client.schemas.objects",
    "prefect.client.schemas.responses",
    "prefect.events.schemas.events",
)


def _models(base: type[BaseModel]) -> Iterator[type[BaseModel]]:
    for model in base.__subclasses__():
        yield model
        yield from _models(model)


for _name in _LATE_IMPORTS:
    import_module(_name)
for _model in list(_models(BaseModel)):
    if _model.__module__.startswith(_MODELS_IN):
        _model.model_rebuild(raise_errors=False)
configure_mappers()
# Collections in a run then leave all this alone, and its pages stay shared.
gc.freeze()
