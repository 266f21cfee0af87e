"""Assembly for code object version 2, which LLVM no longer takes, with today's descriptors."""

import json
import re

from warpwave.compile.code_object import UNDESCRIBED

_HEADER = re.compile(r"^[ \t]*\.amd_kernel_code_t\b(.*?)\.end_amd_kernel_code_t\b", re.M | re.S)
_DROPPED = re.compile(
    r"^[ \t]*\.(hsa_code_object_(version|isa)|amdgpu_hsa_kernel|amd_amdgpu_isa)\b[^\n]*"
    r"|^[ \t]*\.(amd_amdgpu_hsa_metadata|amdgpu_(code_object|runtime)_metadata)\b.*?\.end_\3",
    re.M | re.S,
)
_COMMENT = re.compile(r"(//|;)[^\n]*|/\*.*?\*/", re.S)
_USER_SGPRS = (
    "private_segment_buffer",
    "dispatch_ptr",
    "queue_ptr",
    "kernarg_segment_ptr",
    "dispatch_id",
    "flat_scratch_init",
    "private_segment_size",
)
# Today's directives, and the old fields that each takes its value from. All were 0 by default.
_DIRECTIVES = {
    **{f"user_sgpr_{name}": (f"enable_sgpr_{name}",) for name in _USER_SGPRS},
    **{
        f"system_sgpr_workgroup_id_{axis}": (
            f"enable_sgpr_workgroup_id_{axis}",
            f"compute_pgm_rsrc2_tgid_{axis}_en",
        )
        for axis in "xyz"
    },
    "system_sgpr_workgroup_info": ("enable_sgpr_workgroup_info", "compute_pgm_rsrc2_tg_size_en"),
    "system_sgpr_private_segment_wavefront_offset": (
        "enable_sgpr_private_segment_wave_byte_offset",
        "compute_pgm_rsrc2_scratch_en",
    ),
    "system_vgpr_workitem_id": ("enable_vgpr_workitem_id", "compute_pgm_rsrc2_tidig_comp_cnt"),
    "group_segment_fixed_size": ("workgroup_group_segment_byte_size",),
    "private_segment_fixed_size": ("workitem_private_segment_byte_size",),
    "kernarg_size": ("kernarg_segment_byte_size",),
    "ieee_mode": ("enable_ieee_mode", "compute_pgm_rsrc1_ieee_mode"),
    "dx10_clamp": ("enable_dx10_clamp", "compute_pgm_rsrc1_dx10_clamp"),
}
_FLOAT_MODES = ("round_mode_32", "round_mode_16_64", "denorm_mode_32", "denorm_mode_16_64")
_MOST_VGPRS, _MOST_SGPRS = 256, 102


def modernised(text: str) -> str:
    """Lines keep their numbers. Text without an old header is returned as it is."""
    bare = _COMMENT.sub("", text)
    names = re.findall(r"\.amdgpu_hsa_kernel\s+([\w.$]+)", bare)
    headers = [dict(re.findall(r"(\w+)\s*=\s*(.*\S)", body)) for body in _HEADER.findall(bare)]
    if not headers:
        return text
    if len(names) != len(headers):
        raise ValueError("each .amd_kernel_code_t needs an .amdgpu_hsa_kernel that names it")
    for pattern in (_HEADER, _DROPPED):
        text = pattern.sub(lambda match: "\n" * match[0].count("\n"), text)
    lines = [re.sub(r"\.hsatext\b", ".text", text)]
    kernels = []
    for name, fields in zip(names, headers, strict=True):
        values = _values(fields)
        is_weak = name in re.findall(r"\.weak\s+([\w.$]+)", bare)
        lines += [
            f".protected {name}",
            f".globl {name}" * (not is_weak),
            ".rodata",
            ".p2align 6",
            f".amdhsa_kernel {name}",
        ]
        lines += [
            *(f".amdhsa_{key} {value}" for key, value in values.items()),
            ".end_amdhsa_kernel",
        ]
        kernels.append(_metadata(name, values))
    if all(kernels):  # JSON is YAML too
        document = json.dumps({"amdhsa.version": [1, 2], "amdhsa.kernels": kernels})
        lines += [".amdgpu_metadata", "---", document, "...", ".end_amdgpu_metadata"]
    return "\n".join(lines) + "\n"


def _values(fields: dict[str, str]) -> dict[str, str]:
    def first(*names: str) -> str:
        return next((fields[name] for name in names if name in fields), "0")

    values = {directive: first(*names) for directive, names in _DIRECTIVES.items()}
    mode = first("float_mode", "compute_pgm_rsrc1_float_mode")
    values |= {
        f"float_{name}": f"(({mode}) >> {2 * at}) & 3" for at, name in enumerate(_FLOAT_MODES)
    }
    if (count := first("user_sgpr_count", "compute_pgm_rsrc2_user_sgpr")) != "0":
        values["user_sgpr_count"] = count
    # Old files often misstate their registers, so they get all that their code names.
    return values | {f"next_free_{bank}gpr": f".amdgcn.next_free_{bank}gpr" for bank in "vs"}


def _metadata(name: str, values: dict[str, str]) -> dict[str, object] | None:
    """What HIP needs to load it. None where a size is an expression."""
    keys = ("kernarg_size", "group_segment_fixed_size", "private_segment_fixed_size")
    try:
        arguments, lds, private = (int(values[key], 0) for key in keys)
    except ValueError:
        return None
    return {
        ".name": name,
        ".symbol": f"{name}.kd",
        ".args": [
            {".name": UNDESCRIBED, ".offset": 0, ".size": arguments, ".value_kind": "by_value"}
        ],
        ".kernarg_segment_size": arguments,
        ".kernarg_segment_align": 8,
        ".group_segment_fixed_size": lds,
        ".private_segment_fixed_size": private,
        ".wavefront_size": 64,
        ".sgpr_count": _MOST_SGPRS,
        ".vgpr_count": _MOST_VGPRS,
        ".max_flat_workgroup_size": 1024,
    }
