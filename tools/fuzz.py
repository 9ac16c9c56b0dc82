"""Fuzzes one of wheelyard's own parsers with atheris, from seeds that it compiles here.

Usage: python tools/fuzz.py zip|elf|fatbin|hip|macho|pe CORPUS_FOLDER [-max_total_time=60]

Only the parser's own error may come out. Add each finding to tests/test_bad_input.py.
"""

import struct
import sys
import tempfile
import zlib
from contextlib import suppress
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["wheelyard"]):
    from wheelyard import check_wheels
    from wheelyard.binary import elf, fatbin, hip, kernels, macho, pe
    from wheelyard.binary.source import BytesSource, DamagedBinaryError
    from wheelyard.errors import InputError
    from wheelyard.wheel.archive import Wheel
    from wheelyard.wheel.draft import Draft

sys.path.insert(0, str(Path(__file__).parents[1] / "tests"))
from support import binaries, othersystems, wheels

SCRATCH = Path(tempfile.mkdtemp())
WHEEL = SCRATCH / "demo-1.0-py3-none-any.whl"


def read_zip(data: bytes) -> None:
    WHEEL.write_bytes(data)
    with suppress(InputError):
        check_wheels([WHEEL], for_pypi=True)
        with Wheel(WHEEL) as wheel:
            Draft(wheel).write(SCRATCH / "out")


def read_elf(source: BytesSource) -> None:
    facts = elf.read_elf(source)
    _ = facts.symbols.exports, facts.misaligned_loads, facts.defines("a"), facts.fits_pages_of(4096)


def read_gpu_code(source: BytesSource, reader) -> None:
    for unit in reader(source, 0, source.size):
        kernels.kernel_names(source, unit)


def seeds(target: str) -> list[bytes]:
    stub = binaries.stub(SCRATCH, "libstub.so", "-s", "-Wl,--default-symver,-z,noseparate-code")
    entry = b"hipv4-amdgcn-amd-amdhsa--gfx90a"
    bundle = b"__CLANG_OFFLOAD_BUNDLE__" + struct.pack("<4Q", 1, 96, 8, len(entry)) + entry + bytes(20)
    packed = zlib.compress(bundle)
    made = {
        "zip": lambda: [wheels.make_wheel(SCRATCH, {"demo/a.py": b"a" * 99}, tag="py3-none-any")],
        "elf": lambda: [
            stub,
            binaries.caller(SCRATCH / "_c.so", stub, flags=["-s", "-Wl,-rpath,/a,-z,noseparate-code"]),
        ],
        "fatbin": lambda: [
            binaries.fatbin(("sm", 80), payload=stub.read_bytes()),
            binaries.fatbin(("ptx", 90), payload=b".entry kernel(\0\0"),
        ],
        "hip": lambda: [bundle, b"CCOB" + struct.pack("<HHIIQ", 2, 0, 24 + len(packed), len(bundle), 0) + packed],
        "macho": lambda: [
            one := othersystems.macho(SCRATCH / "a.dylib", rpath=["/a"]),
            othersystems.fat(SCRATCH / "fat", one),
        ],
        "pe": lambda: [
            othersystems.dll(SCRATCH / "a.dll", extra=binaries.embedding(binaries.fatbin(("sm", 80)), ".nv_fatb"))
        ],
    }
    return [seed.read_bytes() if isinstance(seed, Path) else seed for seed in made[target]()]


READERS = {
    "elf": read_elf,
    "fatbin": lambda source: read_gpu_code(source, fatbin.read_fatbins),
    "hip": lambda source: read_gpu_code(source, hip.read_bundles),
    "macho": macho.read_macho,
    "pe": pe.read_pe,
}


def main(target: str, corpus: str, *flags: str) -> None:
    def read_binary(data: bytes) -> None:
        with suppress(DamagedBinaryError):
            READERS[target](BytesSource(data))

    Path(corpus).mkdir(parents=True, exist_ok=True)
    for number, seed in enumerate(seeds(target)):
        Path(corpus, f"seed{number}").write_bytes(seed)
    limits = ["-rss_limit_mb=2048", "-timeout=5", f"-artifact_prefix={corpus}-"]
    atheris.Setup([sys.argv[0], corpus, *limits, *flags], read_zip if target == "zip" else read_binary)
    atheris.Fuzz()


if __name__ == "__main__":
    main(*sys.argv[1:])
