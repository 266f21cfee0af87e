"""`generate` after `optimize`: that it is right, and that it acts as transformers' own does."""

import copy
import functools
import threading

import pytest
import torch

import warpwave as ww
from tests.support.decoders import MODELS, decoder, errors, is_fused, pair, prompts, transformers
from tests.support.pytorch import events_of
from tests.support.pytorch import place as place
from warpwave.backends import get_device
from warpwave.torch import optimize, report


@pytest.mark.sweep
@pytest.mark.parametrize("lengths", [(11,), (11, 3, 1)], ids=["alone", "padded"])
@pytest.mark.parametrize("name", MODELS)
def test_the_logits_are_as_close_to_float32_as_pytorchs(place, name, lengths):
    plain, optimized = pair(place, name, torch.bfloat16)
    inputs = prompts(place, *lengths)
    theirs, ours = errors(plain, optimized, inputs, max_new_tokens=12)
    assert ours <= 1.25 * theirs < 0.05
    assert is_fused(lambda: optimized.generate(**inputs, max_new_tokens=2))


@pytest.mark.parametrize("name", MODELS)
def test_in_float32_only_the_order_of_sums_differs(place, name):
    assert errors(*pair(place, name), prompts(place, 11, 3), max_new_tokens=12)[1] < 1e-5


def test_a_real_checkpoint(place):
    name = "HuggingFaceTB/SmolLM2-135M-Instruct"
    plain = transformers.AutoModelForCausalLM.from_pretrained(name, dtype="bfloat16").to(place)
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    questions = ("What is the capital of France?", "Name a colour.")
    inputs = tokenizer.apply_chat_template(
        [[{"role": "user", "content": question}] for question in questions],
        **{"add_generation_prompt": True, "padding": True, "return_tensors": "pt"},
    ).to(place)
    optimized = optimize(copy.deepcopy(plain))
    assert report(optimized).share == 1
    theirs, ours = errors(plain, optimized, inputs, max_new_tokens=10)
    assert ours <= 1.25 * theirs
    assert "Paris" in tokenizer.decode(optimized.generate(**inputs, max_new_tokens=10)[0])
    assert is_fused(lambda: optimized.generate(**inputs, max_new_tokens=2))


class Collecting:
    def __init__(self):
        self.seen = []

    def put(self, tokens):
        self.seen.append(tokens.tolist())

    def end(self):
        self.seen.append("end")


def stop_after_a_small_token(tokens, scores, **_):
    return tokens[:, -1] < 40


@pytest.mark.parametrize(
    "options",
    [
        {"do_sample": True, "top_k": 20, "top_p": 0.9, "temperature": 0.7},
        {"do_sample": True, "num_return_sequences": 2, "eos_token_id": list(range(1, 30))},
        {"repetition_penalty": 1.5, "no_repeat_ngram_size": 2, "bad_words_ids": [[5]]},
        {"do_sample": True, "stopping_criteria": [stop_after_a_small_token]},
        {"cache_implementation": "static", "disable_compile": True},
        {"use_cache": False},
        {"max_new_tokens": 1},
    ],
    ids=lambda options: list(options)[-1],
)
def test_tokens_scores_and_streams_are_those_of_transformers(place, options):
    inputs, outcomes = prompts(place, 9, 4), []
    options = {"max_new_tokens": 30, "output_scores": True, **options}
    for model in pair(place):
        torch.manual_seed(1)
        streamer = Collecting()
        found = model.generate(**inputs, **options, streamer=streamer, return_dict_in_generate=True)
        outcomes.append((found.sequences.tolist(), streamer.seen, torch.stack(found.scores)))
    (*theirs, their_scores), (*ours, our_scores) = outcomes
    assert ours == theirs and "latest" not in str(report(model))
    torch.testing.assert_close(our_scores, their_scores, rtol=0, atol=1e-4)


def test_no_request_waits_for_the_compiler(place, monkeypatch):
    device = get_device(str(place))
    monkeypatch.setattr(device, "_kernels", {})
    _, model = pair(place, "qwen3", torch.bfloat16)
    monkeypatch.setattr(device, "_load_kernel", lambda kernel: pytest.fail(f"compiled {kernel}"))
    for lengths in ((1,), (700,), (37, 2, 11), (300,) * 17):
        tokens = model.generate(**prompts(place, *lengths), max_new_tokens=6)
        assert tokens.shape == (len(lengths), max(lengths) + 6)


@pytest.mark.parametrize("width", [1536, 2308])
def test_a_step_of_a_wide_model_has_its_own_variants(cuda, monkeypatch, width):
    monkeypatch.setattr(cuda, "_kernels", {})
    plain = decoder("Llama", cuda.name, hidden_size=width, intermediate_size=3000)
    model = optimize(copy.deepcopy(plain))
    monkeypatch.setattr(cuda, "_load_kernel", lambda kernel: pytest.fail(f"compiled {kernel}"))
    for lengths in ((11,), (9, 2, 5)):
        theirs, ours = errors(plain, model, prompts(cuda.name, *lengths), max_new_tokens=8)
        assert ours <= 1.25 * theirs


def test_threads_share_a_model(place):
    (_, model), inputs = pair(place), [prompts(place, length) for length in (4, 9, 6)]
    expected, found = [model.generate(**one, max_new_tokens=12).tolist() for one in inputs], {}

    def work(at):
        found[at] = model.generate(**inputs[at], max_new_tokens=12).tolist()

    threads = [threading.Thread(target=work, args=(at,)) for at in range(len(inputs))]
    for action in (threading.Thread.start, threading.Thread.join):
        list(map(action, threads))
    assert found == dict(enumerate(expected))


def test_a_recording_has_the_fused_operations(place, tmp_path):
    _, model = pair(place)
    with ww.record(shapes := tmp_path / "shapes.csv"):
        model.generate(**prompts(place, 5), max_new_tokens=2)
    assert "fused_decode_attention" in shapes.read_text() and "rms_norm" in shapes.read_text()


def test_a_step_is_one_graph(cuda, monkeypatch):
    _, model = pair(torch.device(cuda.name), dtype=torch.bfloat16)
    replays, replay = [], torch.cuda.CUDAGraph.replay
    monkeypatch.setattr(torch.cuda.CUDAGraph, "replay", lambda self: replays.append(replay(self)))
    model.generate(**prompts(model.device, 5), max_new_tokens=20)
    assert len(replays) == 18  # all but the prompt, and the step that is then captured


@pytest.mark.parametrize("threads", [1, 2])
def test_the_cpu_replays_its_first_step(cpu, request, threads):
    request.addfinalizer(functools.partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(threads)
    (plain, model), inputs = pair(torch.device("cpu")), prompts("cpu", 5, 2)
    expected = plain.generate(**inputs, max_new_tokens=20)
    calls = events_of(lambda: model.generate(**inputs, max_new_tokens=20))
    assert calls.count("warpwave::fused_decode_attention") == model.config.num_hidden_layers
    assert torch.equal(model.generate(**inputs, max_new_tokens=20), expected)


def test_a_call_keeps_the_weights_that_it_began_with(place):
    (plain, model), inputs = pair(place), prompts(place, 5)

    def replace_the_weights(tokens, scores, **_):
        for weight in model.parameters() if tokens.shape[1] == 9 else ():
            weight.data = torch.full_like(weight, torch.nan)  # in what the one before has freed
        return tokens[:, -1] < 0

    found = model.generate(**inputs, max_new_tokens=12, stopping_criteria=[replace_the_weights])
    assert torch.equal(found, plain.generate(**inputs, max_new_tokens=12))
