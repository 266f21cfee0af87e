"""The KV caches of a fused `generate`, and those that it continues and fills for its caller."""

import copy
import types

import pytest
import torch

from tests.support.decoders import errors, is_fused, logits_along, pair, prompts, transformers
from tests.support.pytorch import place as place
from warpwave.torch import report
from warpwave.torch.generation import caches
from warpwave.torch.generation.request import Request

CACHES = {
    "dynamic": lambda model: transformers.DynamicCache(config=model.config),
    "never sliding": lambda model: transformers.DynamicCache(),
    "static": lambda model: transformers.StaticCache(model.config, 80),
}


@pytest.fixture(autouse=True)
def small_steps(monkeypatch):
    monkeypatch.setattr(caches, "CAPACITY_STEP", 8)
    monkeypatch.setattr(caches, "LEAST_GROWTH", 8)


@pytest.fixture(scope="module")
def keyword():
    """Releases of transformers differ in what they call it."""
    fields = transformers.generation.GenerateDecoderOnlyOutput.__dataclass_fields__
    return "cache" if "cache" in fields else "past_key_values"


def assert_same_caches(ours, theirs):
    for one, other in zip(ours.layers, theirs.layers, strict=True):
        assert one.get_seq_length() == other.get_seq_length()
        for name in ("keys", "values"):  # only the first sequence is without padding
            found, expected = (getattr(layer, name)[:1] for layer in (one, other))
            torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)


def continued(inputs, sequences, more):
    tokens, mask = torch.cat([sequences, more], 1), inputs["attention_mask"]
    mask = torch.nn.functional.pad(mask, (0, tokens.shape[1] - mask.shape[1]), value=1)
    return {"input_ids": tokens, "attention_mask": mask}


@pytest.mark.sweep
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("name", ["mistral", "qwen3"])
def test_they_grow_and_slide(place, name, dtype):
    theirs, ours = errors(*pair(place, name, dtype), prompts(place, 25, 2), max_new_tokens=40)
    assert ours <= 1.25 * theirs + 1e-5


def test_a_sliding_window_bounds_them(place, monkeypatch):
    _, model = pair(place, "mistral")
    capacities, ranges = [], caches.Ranges.__init__

    def measure(self, cache, *rest):
        capacities.append(cache.end - cache.first)
        ranges(self, cache, *rest)

    monkeypatch.setattr(caches.Ranges, "__init__", measure)
    model.generate(**prompts(place, 100), max_new_tokens=100)
    assert max(capacities) == model.config.sliding_window + caches.LEAST_GROWTH


@pytest.mark.sweep
@pytest.mark.parametrize("lengths", [(19,), (5, 2)], ids=["alone", "padded"])
@pytest.mark.parametrize("kind", CACHES)
@pytest.mark.parametrize("name", ["llama", "mistral", "qwen3"])
def test_a_conversation_continues_its_cache(place, keyword, name, kind, lengths):
    plain, model = pair(place, name)
    theirs, ours, inputs = CACHES[kind](plain), CACHES[kind](model), prompts(place, *lengths)
    for new_tokens, reply in ((1, 3), (20, 0), (4, 11), (3, 0)):
        options = {"max_new_tokens": new_tokens, "disable_compile": True}
        sequences, found = logits_along(model, inputs | {keyword: ours}, **options)
        assert "because" not in str(report(model))
        _, expected = logits_along(plain, inputs | {keyword: theirs}, sequences, **options)
        torch.testing.assert_close(found, expected, rtol=0, atol=1e-4)
        assert_same_caches(ours, theirs)
        inputs = continued(inputs, sequences, sequences[:, -1:].expand(-1, reply) // 2 + 1)


@pytest.mark.parametrize("is_whole", [True, False], ids=["all tokens", "only the new ones"])
def test_a_prefix_that_the_model_itself_has_cached(place, keyword, is_whole):
    (plain, model), inputs = pair(place), prompts(place, 20)
    expected, prefix = plain.generate(**inputs, max_new_tokens=12), CACHES["dynamic"](model)
    with torch.no_grad():
        model(inputs["input_ids"][:, :7], **{keyword: prefix})
    inputs["input_ids"] = inputs["input_ids"][:, 0 if is_whole else 7 :]
    for _ in range(2):
        cache = copy.deepcopy(prefix)
        found = model.generate(**inputs, **{keyword: cache}, max_new_tokens=12)
        assert torch.equal(found[:, -25:], expected[:, 7:]) and cache.get_seq_length() == 31
    assert is_fused(lambda: model.generate(**inputs, **{keyword: prefix}, max_new_tokens=2))


def test_the_past_takes_its_memory_once(place, keyword):
    (_, model), inputs = pair(place), prompts(place, 20)
    cache, shared = CACHES["dynamic"](model), []
    tokens = model.generate(**inputs, **{keyword: cache}, max_new_tokens=2)

    def look(tokens, scores):
        shared.extend(one.keys.untyped_storage().nbytes() > one.keys.nbytes for one in cache.layers)
        return scores

    model.generate(tokens, **{keyword: cache}, max_new_tokens=20, logits_processor=[look])
    assert shared == [True] * 40
    assert all(one.keys.untyped_storage().nbytes() == one.keys.nbytes for one in cache.layers)


def test_a_returned_cache_is_filled(place, keyword):
    inputs, options = prompts(place, 9), {"max_new_tokens": 20, "return_dict_in_generate": True}
    theirs, ours = (one.generate(**inputs, **options)[keyword] for one in pair(place, "qwen3"))
    assert_same_caches(ours, theirs)


@pytest.mark.parametrize("length", [19, 40])
def test_a_cancelled_call_leaves_the_cache_as_transformers_does(place, keyword, length):
    def cancel(tokens, scores):
        if tokens.shape[1] == length:
            raise InterruptedError
        return scores

    inputs, kept = prompts(place, 19), []
    for model in pair(place, "qwen3"):
        kept.append(CACHES["dynamic"](model))
        with pytest.raises(InterruptedError):
            model.generate(
                **inputs, **{keyword: kept[-1]}, max_new_tokens=30, logits_processor=[cancel]
            )
    assert kept[1].get_seq_length() == length
    assert_same_caches(*kept)


@pytest.mark.parametrize("new_tokens", [3, 9, 10, 11, 19])  # some end where a cache is full
def test_a_step_that_ran_ahead_leaves_no_trace(cpu, keyword, monkeypatch, new_tokens):
    """Only a CUDA graph makes the loop run ahead, so this stands one in."""
    step, steps = Request.step, []

    def step_and_capture(self, tokens):
        steps.append(step(self, tokens))
        self.graph = types.SimpleNamespace(replay=self._launch_step)

    def stop(tokens, scores, **_):
        return torch.tensor([tokens.shape[1] == 23 + new_tokens])

    monkeypatch.setattr(Request, "step", step_and_capture)
    inputs = prompts("cpu", 23) | {"stopping_criteria": [stop], "return_dict_in_generate": True}
    theirs, ours = (one.generate(**inputs, max_new_tokens=30) for one in pair("cpu", "qwen3"))
    assert len(steps) == new_tokens and torch.equal(ours.sequences, theirs.sequences)
    assert_same_caches(ours[keyword], theirs[keyword])


def test_a_cache_of_another_batch_is_left_to_transformers(place, keyword):
    _, model = pair(place)
    cache = CACHES["dynamic"](model)
    model.generate(**prompts(place, 4), **{keyword: cache}, max_new_tokens=2)
    with pytest.raises(RuntimeError, match="Sizes of tensors must match"):
        model.generate(**prompts(place, 9, 9), **{keyword: cache}, max_new_tokens=2)
    assert "its cache was filled for another model, type or batch" in str(report(model))
