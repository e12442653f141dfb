"""XLA's optimised program for an H100, and what can be read from it. Nothing is run."""

import dataclasses
import functools
import importlib.util
import os
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
from jax.experimental import topologies

from jaxeval.errors import InputError

# The H100 SXM's published properties, under the names of XLA's GpuTargetConfigProto.
_PROPERTIES = {
    "cuda_compute_capability": "{ major: 9 }",
    "core_count": 132,
    "fpus_per_core": 128,
    "clock_rate_ghz": 1.98,
    "threads_per_warp": 32,
    "threads_per_block_limit": 1024,
    "threads_per_core_limit": 2048,
    "registers_per_block_limit": 2**16,
    "registers_per_core_limit": 2**16,
    "block_dim_limit_x": 2**31 - 1,
    "block_dim_limit_y": 2**16 - 1,
    "block_dim_limit_z": 2**16 - 1,
    "shared_memory_per_block": 48 * 2**10,
    "shared_memory_per_block_optin": 227 * 2**10,
    "shared_memory_per_core": 228 * 2**10,
    "l2_cache_size": 50 * 2**20,
    "device_memory_size": 84_929_347_584,
    "memory_bandwidth": 3_352_320_000_000,
}
_SOFTWARE = (
    'platform_name: "CUDA" device_description_str: "NVIDIA H100" '
    "runtime_version { major: 12 minor: 8 } dnn_version_info { major: 9 minor: 7 }"
)
# Both would ask the card: one to time kernels, and the other for the size of a sort's scratch space.
_WITHOUT_A_CARD: dict[str, Any] = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_cub_radix_sort": False}

_COMPUTATION = re.compile(r"^(ENTRY )?%(\S+) [^\n]*\{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"^\s*(?:ROOT )?%(\S+) = (\(.*?\)|\S+) ([\w-]+)\((.*?)\)(.*)$", re.MULTILINE)
_NAME = re.compile(r"%([\w.-]+)")
_NO_KERNEL = {"parameter", "constant", "tuple", "get-tuple-element", "bitcast", "opt-barrier"}
_CONTROL = {"while", "conditional", "call"}


@dataclasses.dataclass(frozen=True)
class Instruction:
    """A line of HLO: `%name = shape opcode(arguments) attributes`."""

    name: str
    shape: str
    opcode: str
    arguments: str
    attributes: str

    @property
    def operands(self) -> list[str]:
        return _NAME.findall(self.arguments)

    @property
    def calls(self) -> list[str]:
        """The computations that it runs."""
        return _NAME.findall(self.attributes)

    @property
    def turns(self) -> int | None:
        """How often it runs them, or None if the host must wait for the device to learn that."""
        if self.opcode == "while":
            known = re.search(r'"known_trip_count":\{(?:"n":"(\d+)")?', self.attributes)
            return int(known[1] or 0) if known else None
        return None if self.opcode == "conditional" else 1


@dataclasses.dataclass(frozen=True)
class Compiled:
    """An optimised program.

    Attributes:
        text: Its HLO.
        kernels: How many it holds, copies included.
        launches: The same, with those in a loop counted at each turn. A loop of unknown length turns once.
        host_stops: Loops of unknown length and conditionals, at which the host waits for the device.
        temporary_bytes: The memory that it needs beyond its inputs and results.
        input_bytes: The size of the inputs that it reads.
    """

    text: str = dataclasses.field(repr=False)
    kernels: int
    launches: int
    host_stops: int
    temporary_bytes: int
    input_bytes: int


def can_compile() -> bool:
    return importlib.util.find_spec("jax_cuda12_plugin") is not None


def compile_for_h100(function: Callable[..., object], arguments: Sequence[object]) -> Compiled:
    """Only the shapes and types of the `arguments` matter."""
    sharding = _sharding()
    shapes = jax.tree.map(lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), arguments)
    executable = jax.jit(function).lower(*shapes).compile(_WITHOUT_A_CARD)
    text, memory = executable.as_text(), executable.memory_analysis()
    assert text is not None and memory is not None
    kernels, launches, host_stops = _work(computations(text), "ENTRY")
    return Compiled(
        text, kernels, launches, host_stops, memory.temp_size_in_bytes, memory.argument_size_in_bytes
    )


def computations(text: str) -> dict[str, list[Instruction]]:
    """Each computation's instructions. The outermost one is named "ENTRY"."""
    return {
        entry.strip() or own_name: [Instruction(*parts) for parts in _INSTRUCTION.findall(body)]
        for entry, own_name, body in _COMPUTATION.findall(text)
    }


def _work(program: Mapping[str, list[Instruction]], name: str) -> tuple[int, int, int]:
    kernels = launches = host_stops = 0
    for instruction in program[name]:
        if instruction.opcode in _CONTROL:
            turns = instruction.turns
            if turns is None:
                host_stops, turns = host_stops + 1, 1
            elif instruction.opcode == "while":  # the host counts the turns, and never runs the condition
                body_only = re.sub(r"condition=%\S+", "", instruction.attributes)
                instruction = dataclasses.replace(instruction, attributes=body_only)
            for called in instruction.calls:
                own_kernels, own_launches, own_stops = _work(program, called)
                kernels += own_kernels
                launches += turns * own_launches
                host_stops += own_stops
        elif instruction.opcode not in _NO_KERNEL:
            kernels, launches = kernels + 1, launches + 1
    return kernels, launches, host_stops


@functools.cache
def _sharding() -> jax.sharding.Sharding:
    if not can_compile():
        raise InputError("compiling for an H100 needs XLA's CUDA compiler: pip install -r .ci/h100.txt")
    os.environ["JAX_SKIP_CUDA_CONSTRAINTS_CHECK"] = "1"  # the compiler needs neither cuDNN nor cuBLAS
    jax.config.update("jax_enable_compilation_cache", False)  # only a card could load what it holds
    properties = " ".join(f"{name}: {value}" for name, value in _PROPERTIES.items())
    topology = topologies.get_topology_desc(
        platform="cuda", target_config=f"gpu_device_info {{ {properties} }} {_SOFTWARE}", topology="1x1x1"
    )
    return jax.NamedSharding(jax.sharding.Mesh(topology.devices, ("device",)), jax.sharding.PartitionSpec())
