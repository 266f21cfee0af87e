"""Every private name of PyTorch that warpwave uses. Check this file against each new release."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import torch
from torch._C import (
    _are_functorch_transforms_active,
    _is_torch_function_mode_enabled,
    _is_tracing,
    _len_torch_dispatch_stack,
)
from torch._C._dynamo import guards
from torch.autograd import forward_ad
from torch.utils._device import DeviceContext

_F = TypeVar("_F", bound=Callable[..., Any])

is_any_autocast_enabled = torch._C._is_any_autocast_enabled
is_jit_tracing = _is_tracing
has_function_mode = _is_torch_function_mode_enabled
dispatch_mode_count = _len_torch_dispatch_stack
in_func_transform = _are_functorch_transforms_active
is_batched = torch._C._functorch.is_batchedtensor
is_func_wrapper = torch._C._functorch.is_functorch_wrapped_tensor
forward_mode_level = functools.partial(getattr, forward_ad, "_current_level")
is_profiling = torch._C._autograd._profiler_enabled
# The dispatch key at which an operator enters `torch.func`'s transforms, while any is active.
FUNC_TRANSFORM_KEY = "FuncTorchDynamicLayerFrontMode"
# Context managers.
profiler_event = torch._C._profiler._RecordFunctionFast  # takes a name and the inputs
no_autocast = torch._C._DisableAutocast
no_function_modes = torch._C.DisableTorchFunction


def in_forward_mode() -> bool:
    return forward_ad._current_level >= 0  # type: ignore[no-any-return]


def reinterpreted(tensor: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A view, or a copy under `vmap`, which may have no rule for that view."""
    if _are_functorch_transforms_active() or torch._C._functorch.is_legacy_batchedtensor(tensor):
        return torch.view_copy(tensor, dtype)
    return tensor.view(dtype)


def in_func_derivative() -> bool:
    """Whether `torch.func.grad`, `vjp` or `jvp` is among the active transforms."""
    kinds, stack = torch._C._functorch.TransformType, torch._C._functorch.get_interpreter_stack()
    return any(level.key() in (kinds.Grad, kinds.Jvp) for level in stack or ())


def is_observed() -> Any:
    """Whether a mode, a transform or a tracer has to see each operator."""
    return (
        _len_torch_dispatch_stack()
        or _are_functorch_transforms_active()
        or _is_tracing()
        or (_is_torch_function_mode_enabled() and not only_sets_default_device())
    )


def only_sets_default_device() -> bool:
    modes = map(torch._C._get_function_stack_at, range(torch._C._len_torch_function_stack()))
    return all(type(mode) is DeviceContext for mode in modes)


def active_dispatch_mode() -> object:
    if torch._C._dispatch_tls_is_dispatch_key_excluded(torch._C.DispatchKey.Python):
        return None  # a mode is running the real operation
    if depth := _len_torch_dispatch_stack():
        return torch._C._get_dispatch_stack_at(depth - 1)
    # torch.export keeps its modes on a stack of their own.
    return torch._ops._get_current_dispatch_mode_pre_dispatch()


def tensor_guard(*tensors: torch.Tensor) -> Callable[..., bool]:
    """Compares class, dtype, device, sizes, strides, `requires_grad` and dispatch keys, in C++.

    The keys include the thread's own, and so those of autocast, `torch.func` and `jit.trace`.
    """
    guard = guards.TensorGuards(*tensors, dynamic_dims_sizes=None, dynamic_dims_strides=None)
    return guard.check  # type: ignore[no-any-return]


def strided_allocator(is_cuda: bool) -> Callable[..., torch.Tensor]:
    """Inductor's own, which skip the dispatcher and take a third of the time."""
    return guards._empty_strided_cuda if is_cuda else guards._empty_strided_cpu  # type: ignore[no-any-return]


def current_device_getter() -> Callable[[], int]:
    return torch._C._cuda_getDevice  # type: ignore[no-any-return]


def raw_stream_getter() -> Callable[[int], int]:
    """The public `torch.cuda.current_stream()` costs more than a launch."""
    return torch._C._cuda_getCurrentRawStream  # type: ignore[no-any-return]


def example_value(number: Any) -> Any:
    """What a symbolic number stands for in this trace, without a guard. None if data decides."""
    is_symbolic = isinstance(number, torch.SymInt | torch.SymFloat | torch.SymBool)
    return number.node.hint if is_symbolic else number


def constant_under_dynamo(function: _F) -> _F:
    """`torch.compiler.assume_constant_result`, without the seconds of importing the compiler."""
    function._dynamo_marked_constant = True  # type: ignore[attr-defined]
    return function


def break_graph(reason: str) -> None:
    """With `fullgraph=True`, the reason becomes part of the error."""
    torch._dynamo.graph_break(msg=reason)


def is_static(size: Any) -> bool:
    """Under Dynamo, which takes a symbolic size for an `int`."""
    return torch.fx.experimental.symbolic_shapes.has_static_value(size)  # type: ignore[no-any-return]


def inductor_option(name: str) -> bool:
    """A flag of the compilation that Dynamo is tracing for. False for any other back end.

    `torch.compile` applies its `mode` and `options` only after the trace, so ask the back end.
    """
    from torch._dynamo.symbolic_convert import InstructionTranslator
    from torch._inductor import config

    backend = InstructionTranslator.current_tx().output.compiler_fn
    backend = getattr(backend, "_torchdynamo_orig_backend", backend)
    if not isinstance(backend, torch._TorchCompileInductorWrapper):
        return False
    return bool(backend.config.get(name, functools.reduce(getattr, name.split("."), config)))


def has_onednn_gemm(dtype: torch.dtype) -> bool:
    """Whether PyTorch gives GEMMs of this 16-bit type to oneDNN on this CPU."""
    if not torch.backends.mkldnn.is_available():
        return False
    name = "bf16" if dtype == torch.bfloat16 else "fp16"
    return bool(getattr(torch.ops.mkldnn, f"_is_mkldnn_{name}_supported")())


@constant_under_dynamo  # whose guard of the global state compares the same value
def allows_tf32() -> bool:
    """For cuBLAS. Every switch ends in this setting, and the older getters raise after a newer."""
    return torch._C._get_fp32_precision_getter("cuda", "matmul") == "tf32"  # type: ignore[no-any-return]


def teach_active_flop_counters(formulas: Mapping[Any, Any]) -> None:
    for mode in map(torch._C._get_dispatch_stack_at, range(_len_torch_dispatch_stack())):
        if type(mode).__name__ == "_FlopCounterMode":
            for operator, formula in formulas.items():
                mode.counter.flop_registry.setdefault(operator, formula)


def state_dict_hooks(module: torch.nn.Module) -> dict[int, Any]:
    hooks: dict[int, Any] = module._state_dict_hooks
    return hooks


def forward_hooks(module: torch.nn.Module) -> list[Any]:
    return [*module._forward_pre_hooks.values(), *module._forward_hooks.values()]


def has_global_hooks() -> bool:
    modules = torch.nn.modules.module
    return bool(modules._global_forward_pre_hooks or modules._global_forward_hooks)
