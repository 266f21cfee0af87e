"""What does not fit in a CUDA stack, and the commands that mend it."""

from collections.abc import Iterator

from warpwave.installation.commands import install, install_extra, uninstall
from warpwave.installation.cuda_stack import MAJORS, Stack, plugin_packages, spelled

OLDEST_NVRTC = (12, 6)
# Volta. Older GPUs lack the memory ordering that the kernels use.
OLDEST_CAPABILITY = 70
_OLDEST_TORCH = (2, 11)
_OLDEST_DRIVER = {12: 525, 13: 580}
_OLDEST_IN_CUDA_13 = 75
_BLACKWELL = 100  # which CUDA knows from 12.8 on
_TORCH_INDEX = "https://download.pytorch.org/whl/"
_REBOOT = "the driver's library and its kernel module differ, as after an upgrade. Reboot"
# By what `cuInit` returns, which is None if there is no such function.
_DRIVER_TROUBLES = {
    None: "install NVIDIA's driver or, in a container, pass `--gpus all`",
    "CUDA_ERROR_NO_DEVICE": "the driver sees none. Check CUDA_VISIBLE_DEVICES and `nvidia-smi`",
    "CUDA_ERROR_STUB_LIBRARY": "libcuda is a stub. Take the toolkit's stubs off LD_LIBRARY_PATH",
    "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH": _REBOOT,
    "CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE": f"{_REBOOT}, or take cuda-compat off the path",
    "CUDA_ERROR_SYSTEM_NOT_READY": "run `systemctl start nvidia-fabricmanager`",
}


def driver_trouble(status: str | None) -> str:
    advice = _DRIVER_TROUBLES.get(status, f"it failed with {status}. See what `nvidia-smi` says")
    return f"no NVIDIA GPU with a working driver was found: {advice}"


def fitting_major(stack: Stack) -> int:
    """The CUDA to install: one that the machine runs, and then the one that is there already."""
    has_volta = any(OLDEST_CAPABILITY <= one < _OLDEST_IN_CUDA_13 for one in stack.capabilities)
    if has_volta or (stack.driver and stack.driver < (13, 0)):
        return 12
    if _lacks_blackwell(stack):
        return 13
    present = [release[0] for release in (stack.torch and stack.torch.cuda,) if release]
    present += stack.bindings[:1] if stack.bindings else ()
    present += [max(majors) for majors in stack.plugins.values()]
    return next((major for major in present if major in MAJORS), 13)


def obstacle(stack: Stack) -> str | None:
    """Why warpwave cannot use any GPU with these libraries, if it cannot."""
    if not stack.driver:
        return None
    runs = f"the NVIDIA driver is too old: it runs CUDA {spelled(stack.driver)}"
    if stack.driver[0] < min(MAJORS):
        return f"{runs}. Install driver {_OLDEST_DRIVER[13]}, or {_OLDEST_DRIVER[12]} for CUDA 12"
    for name, release in (("cuda-bindings", stack.bindings), ("NVRTC", stack.nvrtc)):
        if release and release[0] > stack.driver[0]:
            return f"{runs}, and {name} is {spelled(release)}. {_driver_or_packages(stack)}"
    if stack.nvrtc and stack.nvrtc < OLDEST_NVRTC:
        return (
            f"NVRTC {spelled(stack.nvrtc)} is too old: warpwave needs {spelled(OLDEST_NVRTC)}."
            f" Run: {mending_command(stack)}"
        )
    return None


def warnings(stack: Stack) -> Iterator[str]:
    """What does not fit, although it does not keep warpwave's own kernels from the GPU."""
    mend, torch = f"Run: {mending_command(stack)}", stack.torch
    majors = {name: max(majors) for name, majors in stack.plugins.items()}
    majors |= {"PyTorch": torch.cuda[0]} if torch and torch.cuda else {}
    too_new = [name for name in majors if stack.driver and majors[name] > stack.driver[0] >= 12]
    if stack.driver and too_new:
        yield (
            f"The NVIDIA driver runs CUDA {spelled(stack.driver)}, which is too old for this build"
            f" of {' and '.join(too_new)}. {_driver_or_packages(stack)}"
        )
    elif stack.bindings and (major := majors.get("PyTorch")) not in (None, stack.bindings[0]):
        yield f"PyTorch is for CUDA {major}, and cuda-bindings is {spelled(stack.bindings)}. {mend}"
    # A framework of the other major needs its NVRTC, which then serves us too.
    elif (
        stack.bindings
        and stack.nvrtc
        and stack.nvrtc[0] not in (stack.bindings[0], *majors.values())
        and not obstacle(stack)
    ):
        yield (
            f"cuda-bindings {spelled(stack.bindings)} loads NVRTC {spelled(stack.nvrtc)}, which is"
            f" of another major version. {mend}"
        )
    if torch and torch.version < _OLDEST_TORCH:
        yield (
            f"PyTorch {spelled(torch.version)} is too old: warpwave needs {spelled(_OLDEST_TORCH)}."
            f" Run: {_install_torch(stack) if torch.cuda else install('--upgrade', 'torch')}"
        )
    elif torch and not torch.cuda and stack.capabilities:
        yield f"This build of PyTorch cannot use an NVIDIA GPU. Run: {_install_torch(stack)}"


def for_unknown_gpu(stack: Stack) -> str:
    """How to get an NVRTC that compiles for the GPUs of this stack."""
    if stack.nvrtc and stack.nvrtc[0] == fitting_major(stack) and not _replaces_torch(stack):
        return install("--upgrade", "nvidia-cuda-nvrtc" + "-cu12" * (stack.nvrtc[0] == 12))
    return mending_command(stack)


def mending_command(stack: Stack) -> str:
    """Moves what does not fit to the fitting CUDA. PyTorch is first, since it pins the rest."""
    major = fitting_major(stack)
    steps = [_install_torch(stack)] * _replaces_torch(stack)
    needs_13 = False
    for name, majors in stack.plugins.items():
        if 13 in majors and stack.driver and stack.driver < (13, 0):
            replacement = "jax[cuda12]" if name == "JAX" else plugin_packages(name, 12)[0]
            steps += [uninstall(*plugin_packages(name, 13)), install(replacement)]
        else:
            needs_13 |= 13 in majors
    is_in_the_way = not needs_13 or min(stack.capabilities, default=100) < _OLDEST_IN_CUDA_13
    if major == 12 and stack.has_nvrtc_13 and is_in_the_way:
        steps.append(uninstall("nvidia-cuda-nvrtc"))
    return " && ".join([*steps, install_extra(f"cuda{major}")])


def _driver_or_packages(stack: Stack) -> str:
    return f"Install driver {_OLDEST_DRIVER[13]} or newer, or run: {mending_command(stack)}"


def _lacks_blackwell(stack: Stack) -> bool:
    releases = (stack.nvrtc, stack.torch and stack.torch.cuda)
    is_old = any(release and release < (12, 8) for release in releases)
    return is_old and max(stack.capabilities, default=0) >= _BLACKWELL


def _replaces_torch(stack: Stack) -> bool:
    if not (stack.torch and stack.torch.cuda):
        return False
    is_old = stack.torch.cuda < OLDEST_NVRTC or _lacks_blackwell(stack)
    return is_old or stack.torch.cuda[0] != fitting_major(stack)


def _install_torch(stack: Stack) -> str:
    """The builds on PyPI are for CUDA 13. Of the others, 12.6 has more releases than 12.8."""
    if fitting_major(stack) == 13:
        return install("--force-reinstall", "torch")
    build = "cu128" if max(stack.capabilities, default=0) >= _BLACKWELL else "cu126"
    return install("--force-reinstall", "torch", "--index-url", _TORCH_INDEX + build)
