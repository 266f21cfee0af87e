"""The classes of optimised models. Each `generate` decides anew, so they may be changed later."""

import functools
import weakref
from typing import Any

from torch import nn

from warpwave.torch.generation.architectures import obstacle
from warpwave.torch.generation.weights import decoder_of

# For each class that `optimized_class` has returned, the one that it stands for.
ORIGINALS: dict[type, type] = {}
# For each model whose latest greedy or sampled call took the ordinary path, the reason.
refusals: weakref.WeakKeyDictionary[nn.Module, str] = weakref.WeakKeyDictionary()


@functools.cache
def optimized_class(original: Any) -> type:
    def sample(
        model: Any,
        input_ids: Any,
        logits_processor: Any,
        stopping_criteria: Any,
        generation_config: Any,
        streamer: Any = None,
        **arguments: Any,
    ) -> Any:
        """transformers' `generate` ends here, unless it runs a beam search or an assistant."""
        rules = logits_processor, stopping_criteria, generation_config
        if not (reason := obstacle(model)):
            from warpwave.torch.generation import loop  # which needs a recent transformers

            decoder = decoder_of(model)
            if not (reason := loop.call_obstacle(decoder, input_ids, generation_config, arguments)):
                refusals.pop(model, None)
                return loop.decode(decoder, input_ids, *rules, streamer, arguments)
        refusals[model] = reason
        return original._sample(model, input_ids, *rules, streamer=streamer, **arguments)

    def reduce(model: nn.Module, protocol: int) -> tuple[Any, ...]:
        return _blank_model, (original,), model.__getstate__()

    # transformers saves a model's class by its name, and reads the source of its module.
    names = {"__module__": original.__module__, "__qualname__": original.__qualname__}
    members = {"_sample": sample, "__reduce_ex__": reduce, **names}
    optimized = type(original.__name__, (original,), members)
    ORIGINALS[optimized] = original
    return optimized


def _blank_model(original: type) -> object:
    return object.__new__(optimized_class(original))
