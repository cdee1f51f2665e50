"""Quantizes what transformers and sentence-transformers give, into something that is used just as that was.

fast = qlower.hf.quantize(original, examples)
fast.save_pretrained(folder)
fast = qlower.hf.from_pretrained(folder)
"""

import re
import sys
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import huggingface_hub
import torch
import transformers

from .. import _api
from .._model import StrPath
from .._native import Error
from . import _examples, _models, _pipelines
from ._folders import MODEL, MODULES, PIPELINE
from ._stand_in import QuantizedModel

__all__ = ["QuantizedModel", "from_pretrained", "quantize"]


def quantize(
    original: Any,
    examples: Iterable[Any],
    *,
    processor: Any = None,
    arguments: Mapping[str, Any] | None = None,
    max_samples: int = 256,
    **options: Any,
) -> Any:
    """Gives an int8 copy of `original`, which is left as it was.

    Args:
        original: A model or a pipeline of transformers, or a `SentenceTransformer` or a `CrossEncoder`.
        examples: About 100 typical inputs: strings, pairs of them, images, recordings, or the paths of those two. A
            column of `datasets` or pandas will do.
        processor: For a bare model, its tokenizer or processor. The default is the one that was published with it.
        arguments: Further keywords of each call, such as a pipeline's `candidate_labels` or an embedder's `prompt`.
        max_samples: The most examples that are used. They are spread evenly over a sequence.
        options: Those of `qlower.quantize`, such as `min_sqnr`, `keep_float` or `threads`.
    """
    chosen, keywords = _examples.choose(examples, max_samples), dict(arguments or {})
    if any(isinstance(part, QuantizedModel) for part in _parts(original)):
        raise Error("this model is already quantized; give the float one")
    if isinstance(original, transformers.PreTrainedModel):
        return _models.quantize(original, chosen, processor, keywords, options)
    if processor is not None:
        raise Error(f"a {type(original).__name__} has a processor of its own; leave `processor` out")
    if isinstance(original, transformers.Pipeline):
        return _pipelines.quantize(original, chosen, keywords, options)
    library = sys.modules.get("sentence_transformers")
    if library and isinstance(original, (library.SentenceTransformer, library.CrossEncoder)):
        from . import _sentences

        return _sentences.quantize(original, chosen, keywords, options)
    raise TypeError(
        f"the model is a {type(original).__name__}; give a model or a pipeline of transformers, a SentenceTransformer "
        "or a CrossEncoder. `qlower.quantize` takes any other module"
    )


def _parts(original: Any) -> Iterable[Any]:
    return original.modules() if isinstance(original, torch.nn.Module) else [getattr(original, "model", None)]


def from_pretrained(folder: StrPath, *, trust_remote_code: bool = False, **options: Any) -> Any:
    """Loads what `save_pretrained` wrote, as the same kind of object.

    Args:
        folder: A folder, or the name of one that was uploaded to the Hugging Face Hub.
        trust_remote_code: Lets transformers run the code of a configuration or tokenizer that is in the folder.
        options: Those of `qlower.load`, such as `threads`.
    """
    path = Path(folder)
    if isinstance(folder, str) and re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", folder) and not path.parent.exists():
        # This fails at once for a model that is not qlower's.
        huggingface_hub.hf_hub_download(folder, MODEL)
        path = Path(huggingface_hub.snapshot_download(folder))
    if not (path / MODEL).is_file():
        raise FileNotFoundError(f"there is no {path / MODEL}; give a folder that `save_pretrained` of qlower.hf wrote")
    config = transformers.AutoConfig.from_pretrained(path, trust_remote_code=trust_remote_code)
    has_settings = (path / transformers.utils.GENERATION_CONFIG_NAME).is_file()
    settings = transformers.GenerationConfig.from_pretrained(path) if has_settings else None
    model = QuantizedModel.of(_api.load(path / MODEL, **options), config, settings)
    if (path / MODULES).is_file():
        from . import _sentences

        return _sentences.load(path, model, trust_remote_code)
    if (path / PIPELINE).is_file():
        return _pipelines.load(path, model, trust_remote_code)
    if model.notes.get("has_processor"):
        model.processor = transformers.AutoProcessor.from_pretrained(path, trust_remote_code=trust_remote_code)
    return model
