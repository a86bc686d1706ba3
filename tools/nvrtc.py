"""Compiling a variant as CuPy would, but with no driver, and reading what the compiler made of it."""

from __future__ import annotations

import re
import subprocess
import tempfile
from pathlib import Path
from typing import Any, NamedTuple

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_binary_utility

from gpukern.backends.cuda.source import OPTIONS, Variant

_ADDED_BY_CUPY = ("-ftz=true", "--device-as-default-execution-space")


class Processor(NamedTuple):
    """What one multiprocessor holds. All have 65,536 registers."""

    warps: int
    blocks: int
    shared_bytes: int


#: Turing, Ampere, Hopper and consumer Blackwell.
ARCHITECTURES = {
    "sm_75": Processor(32, 16, 64 << 10),
    "sm_80": Processor(64, 32, 164 << 10),
    "sm_90": Processor(64, 32, 228 << 10),
    "sm_120": Processor(48, 24, 100 << 10),
}


class Cubin(NamedTuple):
    image: bytes
    warnings: list[str]
    registers: int
    shared_bytes: int
    #: Bytes of a thread's own data that are not in registers: spills, and arrays indexed at run time.
    local_bytes: int


def _checked(outcome: tuple[Any, ...]) -> Any:
    if outcome[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
        raise RuntimeError(f"NVRTC: {outcome[0]!r}")
    return outcome[-1]


def compile_variant(variant: Variant, architecture: str) -> Cubin:
    options = [*OPTIONS, *_ADDED_BY_CUPY, f"-arch={architecture}", "--ptxas-options=--verbose"]
    if _checked(nvrtc.nvrtcVersion()[:2]) >= 13:
        options.append("--no-cache")  # beside a driver, a cached compile would skip the assembler's report
    program = _checked(nvrtc.nvrtcCreateProgram(variant.text().encode(), b"variant.cu", 0, [], []))
    try:
        outcome = nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
        raw = bytearray(_checked(nvrtc.nvrtcGetProgramLogSize(program)))
        _checked(nvrtc.nvrtcGetProgramLog(program, raw))
        log = raw.decode().rstrip("\0")
        if outcome[0] != nvrtc.nvrtcResult.NVRTC_SUCCESS:
            raise RuntimeError(f"{variant.name} does not compile for {architecture}:\n{log}")
        image = bytearray(_checked(nvrtc.nvrtcGetCUBINSize(program)))
        _checked(nvrtc.nvrtcGetCUBIN(program, image))
    finally:
        nvrtc.nvrtcDestroyProgram(program)
    (registers,) = re.findall(r"Used (\d+) registers", log)
    return Cubin(
        bytes(image),
        [line for line in log.splitlines() if "warning" in line.lower()],
        int(registers),
        sum(map(int, re.findall(r"(\d+) bytes smem", log))),
        max(map(int, re.findall(r"(\d+) bytes (?:stack frame|spill)", log))),
    )


def occupancy(cubin: Cubin, threads: int, architecture: str) -> float:
    """The share of a processor's warps that can be resident."""
    processor, warps = ARCHITECTURES[architecture], threads // 32
    # Registers are given out 8 a thread at a time, in each quarter of a processor.
    by_registers = 4 * (16384 // (32 * -(-cubin.registers // 8) * 8)) // warps
    by_shared = processor.shared_bytes // (cubin.shared_bytes + 1024)  # the system keeps 1 kB a block
    return min(processor.blocks, processor.warps // warps, by_registers, by_shared) * warps / processor.warps


def innermost_loops(cubin: Cubin) -> list[list[str]]:
    """The opcodes of each loop that holds no other."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "kernel.cubin"
        path.write_bytes(cubin.image)
        command = [find_nvidia_binary_utility("nvdisasm") or "nvdisasm", "--print-code", path]
        listing = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    opcodes: list[str] = []
    labels: dict[str, int] = {}
    loops = []
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(opcodes)
        elif instruction := re.match(r"\s*/\*[0-9a-f]+\*/\s+(?:@!?\w+ )?([A-Z][\w.]*)", line):
            opcodes.append(instruction[1])
            target = re.search(r"BRA.*\((\.L_\w+)\)", line)
            if target and target[1] in labels:
                loops.append((labels[target[1]], len(opcodes)))
    inner = [a for a in loops if not any(a != b and a[0] <= b[0] and b[1] <= a[1] for b in loops)]
    return [opcodes[start:stop] for start, stop in inner]
