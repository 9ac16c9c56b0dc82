"""Device code is shared between torch versions. The judge is a build with no cache."""

import random

import pytest

from support.binaries import MACHINE
from support.compiles import TORCHES, TorchProject

pytestmark = [pytest.mark.heavy, pytest.mark.skipif(MACHINE != "x86_64", reason="the toolchains are x86-64's")]

HEADER = """
%(host)s
constexpr int kUnroll = %(constant)s;
struct alignas(%(alignment)s) Pair { float a, b; };
%(inlining)s __device__ float twice(float x) { return x * 2 + __sinf(x); }
__global__ void spread(const int *%(restrict)s p, int *%(restrict)s q) { q[0] = p[0]; q[9] = p[0] + 1; }
template <typename T> __device__ T sum(const T *p, T *q, int n) {
    static const int table[] = {1, 5, %(table)s};
    T total = %(template)s;
    __builtin_assume(n > %(assumption)s);
#pragma unroll %(pragma)s
    for (int i = 0; i < n; ++i) {
        if (p[i] > 3) %(likely)s { total += p[i] * table[i %% 3]; __nanosleep(4); } else { q[i] = p[0]; __syncthreads(); }
    }
#if __CUDA_ARCH__ == 900
    asm volatile("nanosleep.u32 %(assembly)s;");
#endif
    return total;
}
"""
SOURCE = """
#include <cassert>
#include <ATen/small.h>
namespace { __global__ void __launch_bounds__(%(bounds)s) hidden(Pair *p) { assert(p); p[1].a = twice(p->a) + p->b; } }
__global__ void kernel(int *p, int *q, int n) {
    *p = sum(p, q, n) + %(salt)d + FLAG;
#pragma unroll kUnroll
    for (int i = 0; i < n; ++i) q[i] += p[i] * %(device)s;
}
int host(Pair *p) { hidden<<<1, 1>>>(p); return %(own_host)s; }
"""
FIRST = {
    **dict.fromkeys(("host", "likely", "restrict"), ""),
    **dict.fromkeys(("constant", "table", "template", "pragma", "assembly", "device", "own_host", "flag"), "2"),
    "alignment": "4",
    "inlining": "inline",
    "assumption": "-9",
    "bounds": "128",
    "option": "-DNOTHING",
}
EDITS = {
    **dict.fromkeys(("constant", "table", "template", "pragma", "assembly", "device", "own_host", "flag"), "4"),
    "alignment": "8",
    "inlining": "__noinline__",
    "assumption": "0",
    "bounds": "64",
    "option": "--use_fast_math",
    "likely": "[[maybe_unused, unlikely]]",
    "restrict": "__restrict__",
}
MORE_HOST_CODE = (
    "#include <string>\ninline std::string name(int n) { static int calls; return std::to_string(n + ++calls); }"
)


@pytest.fixture(params=["cu126", "cu130"])
def project(request, cli, tmp_path, monkeypatch):
    return TorchProject(cli, tmp_path, monkeypatch, request.param)


def make(project, changes, *flags, **options):
    values = FIRST | changes | {"salt": project.salt}
    archs = ["-gencode=arch=compute_80,code=sm_80", "-gencode=arch=compute_90,code=[sm_90,compute_90]"]
    command = ["k.cu", "-std=c++20", *archs, f"-DFLAG={values['flag']}", values["option"], *flags]
    return project.make(
        {"k": command}, {"k.cu": SOURCE % values, "torch-headers/ATen/small.h": HEADER % values}, **options
    )


def test_a_torch_that_differs_only_for_the_host_takes_the_kernels(project):
    make(project, {})
    second = make(project, {"host": MORE_HOST_CODE}, torch=TORCHES[1])
    [compiled] = second.compiles
    assert compiled.shares_kernels and not {"cicc", "ptxas"} & compiled.seconds.keys()
    assert second.objects == make(project, {"host": MORE_HOST_CODE}, torch=TORCHES[1], cache=False).objects


def test_a_matrix_with_one_torch_makes_no_probe(project):
    [compiled] = make(project, {}, torches=TORCHES[:1]).compiles
    assert "cicc" in compiled.seconds and "probing" not in compiled.seconds


def test_no_edit_gets_a_false_hit(project):
    """Each edit alone, against what the first torch left."""
    first = make(project, {}).objects
    edits = list(EDITS) if project.accelerator == "cu130" else random.Random(17).sample(sorted(EDITS), 4)
    for edit in edits:
        changes = {edit: EDITS[edit]}
        cached = make(project, changes, torch=TORCHES[1]).objects
        assert cached == make(project, changes, torch=TORCHES[1], cache=False).objects, edit
        assert cached != first, f"the edit of {edit} proves nothing"


@pytest.mark.parametrize("flag", ["-lineinfo", "-rdc=true", "-g"])
def test_moved_lines_and_separable_code_give_what_no_cache_gives(project, flag):
    make(project, {}, flag)
    options = {"torch": TORCHES[1]}
    cached = make(project, {"host": MORE_HOST_CODE}, flag, **options)
    assert cached.objects == make(project, {"host": MORE_HOST_CODE}, flag, cache=False, **options).objects
